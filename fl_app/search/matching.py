"""Finds the keywords of a list in a sequence of words."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from fl_app.search.lemma_matching import LemmaMatcher
from fl_app.search.phrase_index import Match, PhraseIndex, tokenise_words
from fl_app.search.variant_matching import VariantMatcher
from fl_app.search.wildcard_matching import WildcardMatcher
from fl_app.text.keyword_tokens import WILDCARD, split_tokens


class LanguageRun(NamedTuple):
    """The words from `start` to `stop`, which are in one language and have no long pause between them."""

    start: int
    stop: int
    language: str


class KeywordMatcher:
    """Combines verbatim, lemma, wildcard and, with `match_variants`, spelling and compound matching."""

    def __init__(self, keywords: Sequence[str], *, match_variants: bool = True) -> None:
        self._match_variants = match_variants
        self._wildcard_indices = {index for index, keyword in enumerate(keywords) if WILDCARD in keyword}
        phrases = enumerate(map(split_tokens, keywords))
        self._verbatim_index = PhraseIndex(phrases, lambda text: frozenset([text]), "exact")
        self.get_lemma_matcher = cache(lambda language: LemmaMatcher(keywords, language))
        self._get_wildcard_matcher = cache(lambda language: WildcardMatcher(keywords, language))
        self._get_variant_matcher = cache(lambda language: VariantMatcher(keywords, language))

    def find_matches(self, words: Sequence[str], runs: Iterable[LanguageRun]) -> list[Match]:
        """Return the matches in word order. Only a verbatim match can extend beyond a run."""
        matches = {
            match._replace(match_type="wildcard") if match.keyword_index in self._wildcard_indices else match
            for match in self._verbatim_index.find_matches(tokenise_words(words, split_tokens))
        }
        candidates = [
            match._replace(start=start + match.start, stop=start + match.stop)
            for start, stop, language in runs
            for match in self._find_run_matches(words[start:stop], language)
        ]
        candidates.sort(key=lambda match: match.match_type != "exact")
        return sorted([*matches, *remove_overlaps(candidates, matches)])

    def _find_run_matches(self, words: Sequence[str], language: str) -> Iterator[Match]:
        tokens = tokenise_words(words, split_tokens)
        yield from self.get_lemma_matcher(language).find_matches(words)
        yield from self._get_wildcard_matcher(language).find_matches(words, tokens)
        if self._match_variants:
            yield from self._get_variant_matcher(language).find_matches(tokens)


def remove_overlaps(candidates: Iterable[Match], accepted: Iterable[Match]) -> Iterator[Match]:
    """Yield each candidate that shares no word with an accepted or earlier match of the same keyword."""

    def get_positions(match: Match) -> set[tuple[int, int]]:
        return {(match.keyword_index, index) for index in range(match.start, match.stop)}

    occupied = {position for match in accepted for position in get_positions(match)}
    for candidate in candidates:
        if occupied.isdisjoint(positions := get_positions(candidate)):
            occupied |= positions
            yield candidate
