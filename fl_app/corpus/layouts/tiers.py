"""Selects the tiers that contain speech, for Praat and ELAN annotations."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, combinations
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts.sidecar import find_recording_by_name
from fl_app.corpus.layouts.tier_channels import assign_channels
from fl_app.corpus.spans import get_spans, subtract_spans, sum_durations
from fl_app.corpus.timestamps import join_words, set_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

Tiers = dict[str, list[Utterance]]


def _compile_name_part(pattern: str) -> re.Pattern[str]:
    """Match a whole tier name, or a part as in `Anna - words` and `transcript@Anna`."""
    return re.compile(rf"(?i)(?:^|\s-\s|[@_:])\s*(?:{pattern})\s*(?:$|\s-\s|[@_:])")


_TRANSCRIPT = r"transcript(ion)?s?|text|sentences?|utterances?|utt|orth?|ortho(graphy)?|speech|phrases?"
_WORDS = r"words?|ort-mau|mots?|wort|wörter"
TRANSCRIPT_NAME, _WORDS_NAME = _compile_name_part(_TRANSCRIPT), _compile_name_part(_WORDS)
_CONTENT_NAME = _compile_name_part(f"{_TRANSCRIPT}|{_WORDS}")
ANNOTATION_NAME = _compile_name_part(
    r"phon(emes?|etic)|phones|syll?(ables?)?|kan-mau|ipa|pos|gloss(es)?|comments?|notes?|noises?|"
    r"translation|silences?|gestures?|gaze"
)
# These name a speaker in some files and an annotation in others. `Speaker_1` is always a speaker.
_AMBIGUOUS_NAME = _compile_name_part(
    r"phone?|segments?|mau|kan|tones?|speakers?(?:[_ ](?:id|name|label|turn)s?|(?=$|@))"
)
_SAME_SPEECH_FRACTION = 0.8


def read_speech_tiers(
    files: FileIndex,
    manifest: Path,
    tiers: Tiers,
    speakers: Mapping[str, str] | None = None,
    recording: str | None = None,
) -> Iterator[Utterance]:
    """Yield the intervals of the speech tiers. Without `speakers`, a single speech tier has no speaker."""
    selected = _select_speech_tiers(tiers)
    for name, rows in tiers.items():
        if name not in selected and _can_contain_other_speech(name, rows, selected):
            files.notes.append(f"{manifest}: the tier {name!r} is not read.")
    if len(selected) > 1 and (recording := recording or find_recording_by_name(files, manifest)):
        selected = assign_channels(recording, selected)
    for (first_name, first), (second_name, second) in combinations(selected.items(), 2):
        if _is_same_speech(first, second):
            raise UserError(
                f"{manifest}: the tiers {first_name!r} and {second_name!r} have the same intervals, so they "
                "are not two speakers. Rename the tier that contains the speech to `transcript`."
            )
    for name, rows in selected.items():
        speaker = _CONTENT_NAME.sub("", name) if len(selected) > 1 or speakers is not None else ""
        yield from (row._replace(speaker=(speakers or {}).get(name) or speaker) for row in rows)


def _select_speech_tiers(tiers: Tiers) -> Tiers:
    candidates = {name: rows for name, rows in tiers.items() if not ANNOTATION_NAME.search(name)}
    unambiguous = [rows for name, rows in candidates.items() if not _AMBIGUOUS_NAME.search(name)]
    speech = {
        name: rows
        for name, rows in candidates.items()
        if not _WORDS_NAME.search(name)
        and (not _AMBIGUOUS_NAME.search(name) or (_has_phrases(rows) and not _is_covered(rows, unambiguous)))
    }
    return (
        {name: rows for name, rows in speech.items() if TRANSCRIPT_NAME.search(name)}
        or speech
        or {name: _join_word_tier(rows) for name, rows in tiers.items() if _WORDS_NAME.search(name)}
    )


def _can_contain_other_speech(name: str, rows: list[Utterance], selected: Tiers) -> bool:
    """Return False only for a tier that annotates the selected tiers or labels their pauses."""
    is_words = _WORDS_NAME.search(name)
    if not (is_words or ANNOTATION_NAME.search(name) or _AMBIGUOUS_NAME.search(name)):
        return True
    return bool(is_words or _has_phrases(rows)) and not _is_covered(rows, selected.values())


def _has_phrases(rows: list[Utterance]) -> bool:
    return any(" " in row.text for row in rows)


def _is_covered(rows: list[Utterance], other_tiers: Iterable[list[Utterance]]) -> bool:
    """Return whether most of the duration of `rows` is within intervals of `other_tiers`."""
    spans = get_spans(rows)
    return 2 * sum_durations(subtract_spans(spans, get_spans(chain(*other_tiers)))) < sum_durations(spans)


def _join_word_tier(rows: list[Utterance]) -> list[Utterance]:
    words = [(row.segment.start_s, row.segment.end_s or 0, row.text) for row in rows if row.segment]
    return [set_segment(Utterance("", text=text), start, end) for start, end, text in join_words(words)]


def _is_same_speech(first: list[Utterance], second: list[Utterance]) -> bool:
    """Return whether the intervals coincide pairwise on one channel, as with a translation tier."""
    if len(first) != len(second):
        return False
    overlap_s = sum(
        max(0, min(left.end_s or 0, right.end_s or 0) - max(left.start_s, right.start_s))
        for left, right in ((a.segment, b.segment) for a, b in zip(first, second, strict=True))
        if left and right and left.channel == right.channel
    )
    return overlap_s > _SAME_SPEECH_FRACTION * max(sum_durations(get_spans(rows)) for rows in (first, second))
