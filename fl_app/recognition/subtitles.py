"""Formats a transcript as text, SubRip or WebVTT. Channel labels and notices are in square brackets."""

import html
import textwrap
from collections.abc import Iterator, Sequence

from fl_app.common.text_files import escape_surrogates
from fl_app.recognition.recogniser import Word
from fl_app.recognition.transcripts import Transcript

Cue = tuple[float, float, str]  # Start, end, text.
_NOTICE_S = 3
_MAX_LINE_LENGTH, _MAX_CUE_LENGTH = 42, 76
_MAX_CUE_S, _MAX_PAUSE_S, _MIN_CUE_S = 7, 0.8, 0.7
# SubRip has no escape syntax, and players interpret text in these brackets as markup.
_SRT_ESCAPES = str.maketrans("<>{}", "‹›()")


def render_text(transcript: Transcript) -> str:
    """Return one line for each segment, after the status notice if there is one."""
    labels = _label_channels(transcript.words)
    lines = [labels[segment.channel] + segment.text for segment in transcript.segments if segment.words]
    return "".join(f"{line}\n" for line in (*filter(None, [_describe_status(transcript)]), *lines))


def render_srt(transcript: Transcript) -> str:
    """Return the transcript as SubRip subtitles."""
    return "".join(
        f"{number}\n{format_timestamp(start, ',')} --> {format_timestamp(end, ',')}\n"
        f"{text.translate(_SRT_ESCAPES)}\n\n"
        for number, (start, end, text) in enumerate(_collect_cues(transcript), 1)
    )


def render_vtt(transcript: Transcript) -> str:
    """Return the transcript as WebVTT subtitles."""
    return "WEBVTT\n\n" + "".join(
        f"{format_timestamp(start)} --> {format_timestamp(end)}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text in _collect_cues(transcript)
    )


def format_timestamp(seconds: float, decimal_mark: str = ".") -> str:
    """Return `seconds` as HH:MM:SS.mmm."""
    whole_s, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole_s // 3600:02}:{whole_s // 60 % 60:02}:{whole_s % 60:02}{decimal_mark}{milliseconds:03}"


def _describe_status(transcript: Transcript) -> str | None:
    if not transcript.error:
        return None if transcript.words else "[no speech]"
    reason = " ".join(escape_surrogates(transcript.error_reason).split())
    return f"[{transcript.status.replace('_', ' ')}: {reason}]"


def _label_channels(words: Sequence[Word]) -> dict[int, str]:
    channels = {word.channel for word in words}
    return {channel: f"[channel {channel}] " if len(channels) > 1 else "" for channel in channels}


def _collect_cues(transcript: Transcript) -> list[Cue]:
    cues: list[Cue] = []
    if notice := _describe_status(transcript):
        spans = transcript.untranscribed or [(0, 0)]
        cues += [(start, max(end, start + _NOTICE_S), notice) for start, end in spans]
    words = transcript.words
    for channel, label in sorted(_label_channels(words).items()):
        cues += _split_cues([word for word in words if word.channel == channel], label)
    return sorted(cues, key=lambda cue: cue[0])


def _split_cues(words: Sequence[Word], label: str) -> Iterator[Cue]:
    cue: list[Word] = []
    for word, next_word in zip(words, [*words[1:], None], strict=False):
        cue.append(word)
        text, start = " ".join(item.word for item in cue), cue[0].start
        if (
            next_word is None
            or next_word.start - word.end > _MAX_PAUSE_S
            or next_word.end - start > _MAX_CUE_S
            or len(text) + len(next_word.word) >= _MAX_CUE_LENGTH
        ):
            end = max(word.end, start + _MIN_CUE_S)
            lines = textwrap.fill(text, _MAX_LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
            yield start, max(min(end, next_word.start), start + 0.001) if next_word else end, label + lines
            cue = []
