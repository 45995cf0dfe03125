"""Removes words that were recognised on two channels because the acoustic comparison missed a copy."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import fmean

from fl_app.recognition.recogniser import TranscriptSegment

# Two speakers can say "bye bye" at once, but not three words.
_MIN_MATCH_COUNT = 3
_MAX_OFFSET_S = 0.3


def remove_duplicates(segments: Sequence[TranscriptSegment]) -> list[TranscriptSegment]:
    """Keep simultaneous equal words only in the more confident segment. `segments` are sorted by start."""
    result = list(segments)
    for first, segment in enumerate(segments):
        for second in range(first + 1, len(segments)):
            if segments[second].start >= segment.end:
                break
            if segments[second].channel != segment.channel and result[first].words and result[second].words:
                weaker, stronger = sorted(
                    (second, first), key=lambda index: fmean(word.confidence for word in result[index].words)
                )
                result[weaker] = _subtract_words(result[weaker], result[stronger])
    return result


def _subtract_words(segment: TranscriptSegment, other: TranscriptSegment) -> TranscriptSegment:
    texts = [[word.word.casefold().strip(".,;:!?") for word in item.words] for item in (segment, other)]
    matcher = SequenceMatcher(None, texts[0], texts[1], autojunk=False)
    matches = {
        index + offset
        for index, other_index, size in matcher.get_matching_blocks()
        for offset in range(size)
        if abs(segment.words[index + offset].end - other.words[other_index + offset].end) <= _MAX_OFFSET_S
    }
    if not any(matches.issuperset(range(index, index + _MIN_MATCH_COUNT)) for index in matches):
        return segment
    return segment._replace(words=[word for index, word in enumerate(segment.words) if index not in matches])
