"""Converts the display times of automatic captions into one cue for each span of speech."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise

from fl_app.corpus.utterance import Utterance

_TAG = re.compile("<[^<>]*>")
_SPEAKER_PREFIX = re.compile(r"\s*(?:[-–—]|[^\W\d][\w .]{0,40}:\s)")
_SCROLL_CUE_S = 0.01  # YouTube scrolls its captions with cues of this duration.
_MIN_SPEECH_S = 0.2
_MAX_GAP_S = 1
_MIN_OVERLAP_S = 0.5
_MAX_REPEATED_TOKENS = 100
# Tokenizer, separator, and the minimum number of rolling cues. One repeated word may be a coincidence.
_TOKENIZERS: list[tuple[Callable[[str], list[str]], str, int]] = [
    (lambda text: text.split("\n") if text else [], "\n", 1),
    (lambda text: _TAG.sub("", text).split(), " ", 2),
]


def remove_display_overlap(cues: Iterable[Utterance]) -> list[Utterance]:
    """Remove repeated text and overlapping times, if they are a pattern throughout the file."""
    rows = list(cues)
    fixed = _trim_overlaps(_remove_repeated_text({i: row for i, row in enumerate(rows) if row.segment}))
    return [fixed.get(index, row) for index, row in enumerate(rows) if index in fixed or not row.segment]


def _get_spans(cues: list[Utterance]) -> list[tuple[float, float]]:
    return [(cue.segment.start_s, cue.segment.end_s or 0) for cue in cues if cue.segment]


def _remove_repeated_text(cues: dict[int, Utterance]) -> dict[int, Utterance]:
    """A rolling caption starts with the last lines, or the last words, of the previous cue."""
    rows = list(cues.values())
    spans = _get_spans(rows)
    durations_s = [round(end_s - start_s, 3) for start_s, end_s in spans]
    is_adjacent = [start_s - spans[index - 1][1] < _MAX_GAP_S for index, (start_s, _) in enumerate(spans)]
    for tokenize, separator, min_rolling_count in _TOKENIZERS:
        tokens = [tokenize(row.text) for row in rows]
        untagged = [tokenize(_TAG.sub("", row.text)) for row in rows]
        repeat_counts = [0, *(_count_repeated_tokens(*pair) for pair in pairwise(untagged))]
        is_rolling = [
            repeat_counts[index] > 0 and is_adjacent[index]
            for index in range(1, len(rows))
            if repeat_counts[index] < len(tokens[index])
        ]
        if _SCROLL_CUE_S not in durations_s and sum(is_rolling) < max(min_rolling_count, len(is_rolling) / 2):
            continue
        result = {}
        for index, (key, row) in enumerate(cues.items()):
            is_scrolled = is_adjacent[index] or durations_s[index] < _MIN_SPEECH_S
            is_full_repeat = repeat_counts[index] == len(tokens[index])
            skipped_count = 0 if is_full_repeat and not is_scrolled else repeat_counts[index]
            if remaining := tokens[index][skipped_count:]:
                result[key] = row._replace(text=separator.join(remaining))
        return result
    return cues


def _count_repeated_tokens(previous: list[str], current: list[str]) -> int:
    """Return the length of the longest suffix of `previous` that starts `current`.

    A length that leaves new tokens in `current` is preferred, because a line can be spoken twice.
    """
    if not current or current[0] not in previous:
        return 0
    lengths = [*range(min(len(current) - 1, _MAX_REPEATED_TOKENS), 0, -1), len(current)]
    return next((length for length in lengths if previous[-length:] == current[:length]), 0)


def _trim_overlaps(cues: dict[int, Utterance]) -> dict[int, Utterance]:
    """An automatic caption stays on screen during the next one, so its speech ends where that starts.

    Cues of different speakers keep their times, because that overlap is in the audio.
    """
    keys, rows = list(cues), list(cues.values())
    spans = _get_spans(rows)
    overlapping = [
        index
        for index, ((start_s, end_s), (next_start_s, _)) in enumerate(pairwise(spans))
        if start_s < next_start_s < end_s and rows[index].speaker == rows[index + 1].speaker
    ]
    evidence = [
        index
        for index in overlapping
        if spans[index][1] - spans[index + 1][0] >= _MIN_OVERLAP_S
        and spans[index][1] <= spans[index + 1][1]
        and not _SPEAKER_PREFIX.match(rows[index + 1].text)
    ]
    # On a two-line display, a cue ends exactly when the cue after the next one starts.
    two_line_count = sum(i + 2 < len(spans) and spans[i][1] == spans[i + 2][0] for i in evidence)
    if 2 * len(evidence) < len(rows) and 2 * two_line_count <= len(overlapping):
        return cues
    trimmed = dict(cues)
    for index in overlapping:
        if segment := rows[index].segment:
            trimmed[keys[index]] = rows[index]._replace(segment=segment._replace(end_s=spans[index + 1][0]))
    return trimmed
