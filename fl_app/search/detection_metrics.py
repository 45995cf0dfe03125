"""Scores keyword hits against reference transcripts."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.recognition import Transcript
from fl_app.search.matching import LanguageRun
from fl_app.search.spotting import Hit, Spotter

_TOLERANCE_S = 0.5


@dataclass
class DetectionCounts:
    """Keyword occurrences in the references (`said`), true positives (`found`) and false alarms."""

    said: int = 0
    found: int = 0
    false_alarms: int = 0
    seconds: float = 0

    @property
    def true_positive_rate(self) -> float | None:
        return self.found / self.said if self.said else None

    @property
    def false_alarms_per_hour(self) -> float | None:
        return 3600 * self.false_alarms / self.seconds if self.seconds else None

    def to_json(self) -> dict[str, Any]:
        """Return the `detection` object of hits.json."""
        return vars(self) | {
            "seconds": round(self.seconds, 3),
            "true_positive_rate": self.true_positive_rate,
            "false_alarms_per_hour": self.false_alarms_per_hour,
        }


class DetectionScorer:
    """Accumulates `detection`. References have no word times, so keywords are counted per utterance."""

    def __init__(self, utterances: Iterable[Utterance], spotter: Spotter) -> None:
        self._spotter, self.detection = spotter, DetectionCounts()
        self._utterances_by_path: dict[Path, list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            if utterance.path and not utterance.error:
                self._utterances_by_path[Path(utterance.path).resolve()].append(utterance)

    def get_utterances(self, path: str) -> list[Utterance]:
        """Return the reference utterances of the recording at `path`."""
        return self._utterances_by_path.get(Path(path).resolve(), [])

    def count_reference_keywords(self, transcript: Transcript) -> list[Counter[str]]:
        """Return the keyword counts of each reference utterance, matched by the rules of the search."""
        language, counts = self._spotter.detect_language(transcript), []
        for utterance in self.get_utterances(transcript.path):
            words = extract_spoken_text(utterance).split()
            matches = self._spotter.matcher.find_matches(words, [LanguageRun(0, len(words), language)])
            counts.append(Counter(self._spotter.keywords[match.keyword_index] for match in matches))
        return counts

    def score_hits(self, transcript: Transcript, hits: Sequence[Hit]) -> None:
        """Add one file. Audio without a reference is ignored; an unreadable file's keywords are misses."""
        references = [item.segment or AudioSegment() for item in self.get_utterances(transcript.path)]
        spans = [(start, transcript.seconds if end is None else end) for start, end, *_ in references]
        missed = self.count_reference_keywords(transcript)
        self.detection.said += sum(counts.total() for counts in missed)
        covered_until_s = 0.0
        for start, end in sorted(spans):  # Two speakers' utterances can overlap.
            self.detection.seconds += max(0, min(end, transcript.seconds) - max(start, covered_until_s))
            covered_until_s = max(covered_until_s, end)
        is_multichannel = any(segment.channel > 1 for segment in transcript.segments)
        for hit, indices in zip(hits, _find_overlapping_spans(hits, spans), strict=True):
            if is_multichannel:  # `AudioSegment.channel` is 0-based.
                indices = [index for index in indices if references[index].channel in (None, hit.channel - 1)]
            if counts := next((missed[index] for index in indices if missed[index][hit.keyword]), None):
                counts[hit.keyword] -= 1
                self.detection.found += 1
            elif indices:
                self.detection.false_alarms += 1


def _find_overlapping_spans(hits: Sequence[Hit], spans: Sequence[tuple[float, float]]) -> Iterator[list[int]]:
    """Yield the indices of the spans that overlap each hit. It bisects, as there can be thousands of both."""
    order = sorted(range(len(spans)), key=spans.__getitem__)
    starts = [spans[index][0] - _TOLERANCE_S for index in order]
    max_ends = list(accumulate((spans[index][1] + _TOLERANCE_S for index in order), max))
    for hit in hits:
        candidates = order[bisect_left(max_ends, hit.start) : bisect_right(starts, hit.end)]
        yield sorted(index for index in candidates if hit.start <= spans[index][1] + _TOLERANCE_S)
