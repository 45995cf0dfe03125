"""Removes the parts of a transcript that are not speech."""

import re

from fl_app.corpus.utterance import Utterance
from fl_app.text.normalise import remove_markup

_ROLES = """speaker spk interviewer interviewee agent caller operator customer officer suspect witness
narrator sprecher sprecherin locuteur hablante parlante falante orador mówca vorbitor"""
_ROLE = re.compile(rf"(?:{'|'.join(_ROLES.split())})[ _]?\w{{0,2}}|s\d+", re.I)
_SPEAKER_PREFIX = re.compile(
    r"^[ \t]*+(?:[-–—]|>>++)?[ \t]*+(?P<name>[^\W\d][\w.'’ #-]{0,40}?)[ \t]?:(?:[ \t]+|$)(?P<next>.?)", re.M
)
_TURN_MARKER = re.compile(r"^[ \t]*(?:[-–—](?![\d-])|>>+)", re.M)
_NOISES = """laugh cough sigh(?!t) noise music applau inaudib unintellig indistinct crosstalk silence pause
breath sneez chuckl static beep lach hust musik unverständ rire toux musique risa ruido música risat rumor
riso śmiech muzyk râs muzic zgomot"""
_NOISE = re.compile(rf"\b(?:{'|'.join(_NOISES.split())})", re.I)
_ANNOTATION = re.compile(r"\(([^()\n]{1,60})\)|\*([^*\n]{1,40})\*")
# Pronunciation variants of Sphinx and TED-LIUM, Kaldi's silence, and the word times of WebVTT.
_TOOL_MARKUP = re.compile(
    r"(?<=[^\W\d])\(\d\)|(?<!\S)(?:!SIL|%HESITATION)(?!\S)|<[\d:.]+>|</?c(?:\.[\w.]+)?>"
)
_ALTERNATIVES = re.compile(r"\{\s([^{}/]*)/[^{}]*\}")
_SPLIT_CLITIC = re.compile(r"(?<=\w) (?='(?:s|t|d|m|re|ve|ll)\b(?!'))")


def extract_spoken_text(utterance: Utterance) -> str:
    """Return the text without markup, speaker prefixes and noise annotations. Case and punctuation stay."""
    text = _ALTERNATIVES.sub(r"\1", _TOOL_MARKUP.sub("", utterance.text.replace("\\N", "\n")))
    text = remove_markup(text)
    if utterance.speech_type != "read":  # In read speech, everything in the text is spoken.
        text = _ANNOTATION.sub(
            lambda match: " " if _is_noise_annotation(match, utterance) else match[0], text
        )
        text = _SPEAKER_PREFIX.sub(
            lambda match: match["next"] if _is_speaker_prefix(match, utterance) else match[0], text
        )
        text = _SPLIT_CLITIC.sub("", _TURN_MARKER.sub("", text))
    return " ".join(text.split())


def _is_speaker_prefix(match: re.Match[str], utterance: Utterance) -> bool:
    name = match["name"]
    if len(name.split()) > (1 if match.string.isupper() and not _ROLE.fullmatch(name) else 3):
        return False
    if name.isupper() or _ROLE.fullmatch(name) or name.casefold() == utterance.speaker.casefold():
        return True
    return utterance.has_speaker_prefixes and name.istitle() and not match["next"].islower()


def _is_noise_annotation(match: re.Match[str], utterance: Utterance) -> bool:
    content = match[1] or match[2]
    if len(content.split()) <= 3 and _NOISE.search(content):
        return True
    # Subtitles for the deaf put every sound in parentheses.
    is_nested = match.string.endswith("(", 0, match.start())
    return bool(utterance.has_speaker_prefixes and utterance.segment and match[1] and not is_nested)
