"""Searches the CTC posteriors for keywords that the transcript misspells.

A candidate is a run of transcript words whose spelling is close to a keyword's. It is scored by the ratio of
the keyword's CTC likelihood to that of the transcript, over the same frames.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from fl_app.models.alphabet import Alphabet, UnknownCharacters
from fl_app.recognition.ctc_likelihood import compute_log_likelihoods
from fl_app.recognition.recogniser import TranscriptSegment
from fl_app.search.lemma_matching import LemmaMatcher
from fl_app.text.language_id import get_stop_words

# A logistic regression on `MatchFeatures`. `benchmarks/spot.py --fit` fits it on training speech.
WEIGHTS = (-0.161, -1.225, 3.186, -0.838, -0.405, -1.065, -1.665, -0.582, -0.9)
BIAS = -4.002
THRESHOLD = 0.45

_MIN_SIMILARITY = 0.5
_MARGIN_S = 0.16
_MAX_COST_PER_CHARACTER = 5
_MAX_DISTANCE_MATRIX_SIZE = 1 << 22


class MatchFeatures(NamedTuple):
    """The inputs of the logistic regression, in the order of `WEIGHTS`."""

    cost: float  # The hypothesis's log-likelihood minus the keyword's, in nats.
    cost_per_character: float
    log_length: float
    similarity: float
    hypothesis_uncertainty: float
    is_in_dictionary: bool  # Of the hypothesis, as is the next.
    is_stop_word: bool
    word_count_difference: int
    is_inflected: bool


class PosteriorMatch(NamedTuple):
    """An occurrence of a keyword at `words[start:stop]` of a segment."""

    segment_index: int
    keyword_index: int
    start: int
    stop: int
    features: MatchFeatures

    @property
    def confidence(self) -> float:
        logit = BIAS + sum(weight * value for weight, value in zip(WEIGHTS, self.features, strict=True))
        return float(1 / (1 + np.exp(-logit)))


class _KeywordForm(NamedTuple):
    keyword_index: int
    text: str  # The words in the alphabet's characters, joined without spaces.
    is_inflected: bool


class _WordRun(NamedTuple):
    segment_index: int
    start: int
    stop: int
    text: str  # The words, joined without spaces.
    frames: tuple[int, int]  # First and stop frame in the concatenated posteriors.


class PosteriorMatcher:
    """Searches for the inflections of `matcher`'s keywords that `alphabet` can encode."""

    def __init__(self, matcher: LemmaMatcher, alphabet: Alphabet) -> None:
        self._matcher, self._alphabet = matcher, alphabet
        phrases = [(index, phrase) for index, phrase in enumerate(matcher.phrases) if phrase]
        inflections = matcher.lexicon.find_inflections(phrase[-1] for _, phrase in phrases)
        self._max_run_length = max((len(phrase) for _, phrase in phrases), default=0) + 2
        self._forms = []
        for index, phrase in phrases:
            for last_word in sorted(inflections[phrase[-1]]):
                with suppress(UnknownCharacters):
                    text = alphabet.map_characters("".join([*phrase[:-1], last_word])).replace(" ", "")
                    self._forms.append(_KeywordForm(index, text, last_word != phrase[-1]))
        self._form_texts = [form.text for form in self._forms]

    def find_matches(self, segments: Sequence[TranscriptSegment]) -> Iterator[PosteriorMatch]:
        """Yield the best of each keyword's overlapping candidates in the segments that have posteriors."""
        if not (candidates := list(self._find_candidates(list(self._iter_runs(segments))))):
            return
        runs = list(dict.fromkeys(run for run, _, _ in candidates))
        spans = [(form.text, *run.frames) for run, form, _ in candidates]
        spans += [(run.text, *run.frames) for run in runs]
        log_probs_TV = np.concatenate(
            [np.asarray(item.posteriors.log_probs_TV) for item in segments if item.posteriors]
        )
        scores = compute_log_likelihoods(self._alphabet, log_probs_TV, spans)
        run_scores = dict(zip(runs, scores[len(candidates) :].tolist(), strict=True))
        costs = np.array([run_scores[run] for run, _, _ in candidates]) - scores[: len(candidates)]
        max_costs = [_MAX_COST_PER_CHARACTER * len(form.text) for _, form, _ in candidates]
        plausible = np.flatnonzero(costs < max_costs)
        matched_words: dict[tuple[int, int], set[int]] = defaultdict(set)
        for index in plausible[np.argsort(costs[plausible], kind="stable")].tolist():
            run, form, similarity = candidates[index]
            word_indices = matched_words[run.segment_index, form.keyword_index]
            if word_indices.isdisjoint(range(run.start, run.stop)):
                word_indices.update(range(run.start, run.stop))
                words = [word.word for word in segments[run.segment_index].words[run.start : run.stop]]
                features = self._build_features(words, form, similarity, float(costs[index]), run_scores[run])
                yield PosteriorMatch(run.segment_index, form.keyword_index, run.start, run.stop, features)

    def _iter_runs(self, segments: Sequence[TranscriptSegment]) -> Iterator[_WordRun]:
        """A run's frames include a margin on each side, up to the neighbouring words."""
        offset = 0
        for segment_index, segment in enumerate(segments):
            if not segment.posteriors:
                continue
            words, (_, start_s, frame_s, log_probs_TV) = segment.words, segment.posteriors
            starts = [*(round((word.start - start_s) / frame_s) for word in words), len(log_probs_TV)]
            ends = [round((word.end - start_s) / frame_s) for word in words]
            margin_frames = round(_MARGIN_S / frame_s)
            for first in range(len(words)):
                first_frame = offset + max(starts[first] - margin_frames, ends[first - 1] if first else 0)
                text = ""
                for last in range(first, min(first + self._max_run_length, len(words))):
                    text += words[last].word
                    stop_frame = offset + min(ends[last] + margin_frames, starts[last + 1])
                    yield _WordRun(segment_index, first, last + 1, text, (first_frame, stop_frame))
            offset += len(log_probs_TV)

    def _find_candidates(self, runs: Sequence[_WordRun]) -> Iterator[tuple[_WordRun, _KeywordForm, float]]:
        """Yield each pair of a run and a keyword form with similar spellings, and the similarity."""
        if not self._forms:
            return
        scorer = Levenshtein.normalized_similarity
        for batch in batched(runs, max(1, _MAX_DISTANCE_MATRIX_SIZE // len(self._forms)), strict=False):
            texts = [run.text for run in batch]
            similarities = process.cdist(self._form_texts, texts, scorer=scorer, score_cutoff=_MIN_SIMILARITY)
            for row, column in np.argwhere(similarities).tolist():
                yield batch[column], self._forms[row], similarities.item(row, column)

    def _build_features(
        self, words: list[str], form: _KeywordForm, similarity: float, cost: float, hypothesis_score: float
    ) -> MatchFeatures:
        lexicon, cost = self._matcher.lexicon, max(cost, 0)
        return MatchFeatures(
            cost=cost,
            cost_per_character=cost / len(form.text),
            log_length=float(np.log(len(form.text))),
            similarity=similarity,
            hypothesis_uncertainty=float(np.log(0.01 - min(hypothesis_score, 0))),
            is_in_dictionary=all(map(lexicon.contains, words)),
            is_stop_word=get_stop_words(lexicon.language).issuperset(words),
            word_count_difference=abs(len(words) - len(self._matcher.phrases[form.keyword_index])),
            is_inflected=form.is_inflected,
        )
