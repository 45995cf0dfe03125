"""Searches transcripts, and their CTC posteriors, for keywords."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, pairwise
from typing import Literal, NamedTuple

from fl_app.models.alphabet import Alphabet
from fl_app.recognition import Transcript
from fl_app.recognition.recogniser import TranscriptSegment, Word
from fl_app.search.matching import KeywordMatcher, LanguageRun, remove_overlaps
from fl_app.search.phrase_index import Match, MatchType
from fl_app.search.posterior_search import THRESHOLD, PosteriorMatch, PosteriorMatcher
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from fl_app.text.language_id import detect_language

_CONTEXT_WORDS, _CONTEXT_S = 6, 10
_MAX_PAUSE_S = 2.5  # Within a phrase that is not verbatim.
_BATCH_S = 300


class Hit(NamedTuple):
    """An occurrence of a keyword. docs/keywords.md describes the fields."""

    path: str
    keyword: str
    start: float
    end: float
    confidence: float
    found_in: Literal["transcript", "posteriors"]
    before: str
    heard: str
    after: str
    channel: int
    match_type: MatchType

    @property
    def context(self) -> str:
        return " ".join(filter(None, (self.before, self.heard, self.after)))

    @property
    def inexact(self) -> bool:
        return self.match_type != "exact"


class ChannelMatches(NamedTuple):
    """The matches in one channel. Their spans index `words`."""

    channel: int
    words: list[Word]
    transcript_matches: list[Match]
    posterior_matches: dict[Match, PosteriorMatch]


class _QueuedSegment(NamedTuple):
    segment: TranscriptSegment
    word_offset: int
    result: ChannelMatches


class Spotter:
    """Searches transcripts for `keywords`.

    `threshold` is the minimum confidence of a hit in the posteriors; with None they are not searched.
    `match_variants=False` disables the match types "spelling" and "compound".
    """

    def __init__(
        self,
        keywords: Iterable[str],
        *,
        language: str | None = None,
        threshold: float | None = THRESHOLD,
        match_variants: bool = True,
    ) -> None:
        self.keywords, self._language, self._threshold = list(keywords), language, threshold
        self.matcher = KeywordMatcher(self.keywords, match_variants=match_variants)
        self._get_posterior_matcher = cache(
            lambda language, alphabet: PosteriorMatcher(self.matcher.get_lemma_matcher(language), alphabet)
        )

    def search(self, transcripts: Iterable[Transcript]) -> Iterator[tuple[Transcript, list[Hit]]]:
        """Yield each transcript with its hits, ordered by start time."""
        for batch in _split_batches(transcripts, lambda transcript: transcript.seconds):
            for transcript, results in zip(batch, self.find_matches(batch), strict=True):
                hits = [
                    self._build_hit(transcript.path, result, match)
                    for result in results
                    for match in sorted([*result.transcript_matches, *result.posterior_matches])
                ]
                yield transcript, sorted(hits, key=lambda hit: hit.start)

    def detect_language(self, transcript: Transcript) -> str:
        """Return the language of the segments that have none."""
        if language := self._language or transcript.language:
            return language
        alphabet = next((item.posteriors.alphabet for item in transcript.segments if item.posteriors), None)
        languages = _get_alphabet_languages(alphabet) if alphabet else ["en"]
        return detect_language(transcript.text.split(), languages) if len(languages) > 1 else languages[0]

    def find_matches(self, transcripts: Sequence[Transcript]) -> list[list[ChannelMatches]]:
        """Return, for each transcript, the matches of each channel that has words."""
        results: list[list[ChannelMatches]] = [[] for _ in transcripts]
        queues: dict[tuple[str, Alphabet], list[_QueuedSegment]] = defaultdict(list)
        for transcript, transcript_results in zip(transcripts, results, strict=True):
            default_language = self.detect_language(transcript)
            for channel in sorted({segment.channel for segment in transcript.segments if segment.words}):
                segments = [item for item in transcript.segments if item.words and item.channel == channel]
                result = self._match_words(channel, segments, default_language)
                transcript_results.append(result)
                offsets = accumulate((len(segment.words) for segment in segments), initial=0)
                for segment, offset in zip(segments, offsets, strict=False):
                    if segment.posteriors and self._threshold is not None:
                        key = (segment.language or default_language, segment.posteriors.alphabet)
                        queues[key].append(_QueuedSegment(segment, offset, result))
        for (language, alphabet), queue in queues.items():
            self._match_posteriors(self._get_posterior_matcher(language, alphabet), queue)
        for result in chain.from_iterable(results):
            new_matches = set(remove_overlaps(result.posterior_matches, result.transcript_matches))
            for match in result.posterior_matches.keys() - new_matches:
                del result.posterior_matches[match]
        return results

    def _match_words(
        self, channel: int, segments: Sequence[TranscriptSegment], default_language: str
    ) -> ChannelMatches:
        words = [word for segment in segments for word in segment.words]
        languages = [segment.language or default_language for segment in segments for _ in segment.words]
        runs = _split_language_runs(words, languages)
        if self._language and set(languages) != {self._language}:
            runs += _split_language_runs(words, [self._language] * len(words))
        matches = self.matcher.find_matches([word.word for word in words], runs)
        return ChannelMatches(channel, words, matches, {})

    def _match_posteriors(self, matcher: PosteriorMatcher, queue: Sequence[_QueuedSegment]) -> None:
        for batch in _split_batches(queue, lambda item: item.segment.end - item.segment.start):
            for candidate in matcher.find_matches([item.segment for item in batch]):
                if candidate.confidence >= (self._threshold or 0):
                    _, offset, result = batch[candidate.segment_index]
                    start, stop = offset + candidate.start, offset + candidate.stop
                    result.posterior_matches[Match(start, stop, candidate.keyword_index, "sound")] = candidate

    def _build_hit(self, path: str, result: ChannelMatches, match: Match) -> Hit:
        matched_words = result.words[match.start : match.stop]
        start, end = matched_words[0].start, matched_words[-1].end
        before = result.words[max(match.start - _CONTEXT_WORDS, 0) : match.start]
        after = result.words[match.stop : match.stop + _CONTEXT_WORDS]
        posterior_match = result.posterior_matches.get(match)
        word_confidence = min(word.confidence for word in matched_words)
        return Hit(
            path,
            self.keywords[match.keyword_index],
            start,
            end,
            round(posterior_match.confidence, 3) if posterior_match else word_confidence,
            "posteriors" if posterior_match else "transcript",
            " ".join(word.word for word in before if word.end > start - _CONTEXT_S),
            " ".join(word.word for word in matched_words),
            " ".join(word.word for word in after if word.start < end + _CONTEXT_S),
            result.channel,
            match.match_type,
        )


def _split_language_runs(words: Sequence[Word], languages: Sequence[str]) -> list[LanguageRun]:
    """Split at each long pause and each change of language. `languages` has one item per word."""
    bounds = [
        index
        for index, (previous, word) in enumerate(pairwise(words), 1)
        if languages[index] != languages[index - 1] or word.start - previous.end >= _MAX_PAUSE_S
    ]
    return [LanguageRun(start, stop, languages[start]) for start, stop in pairwise([0, *bounds, len(words)])]


@cache
def _get_alphabet_languages(alphabet: Alphabet) -> list[str]:
    """Return the languages that `alphabet` can write, the one with the most characters first."""
    characters = {token.lower() for token in alphabet.tokens} | {"'"}
    languages = [code for code, required in CHARACTERS_BY_LANGUAGE.items() if characters.issuperset(required)]
    return sorted(languages, key=lambda code: -len(CHARACTERS_BY_LANGUAGE[code])) or ["other"]


def _split_batches[T](items: Iterable[T], get_seconds: Callable[[T], float]) -> Iterator[list[T]]:
    """Short clips share the cost of a search, and a long recording is searched in bounded memory."""
    batch, seconds = [], 0.0
    for item in items:
        batch.append(item)
        if (seconds := seconds + get_seconds(item)) >= _BATCH_S:
            yield batch
            batch, seconds = [], 0.0
    if batch:
        yield batch
