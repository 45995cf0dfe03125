"""Tokens, matches, and the lookup of keyword phrases in a token sequence."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

MatchType = Literal["exact", "spelling", "compound", "wildcard", "sound"]
Phrase = tuple[int, Sequence[str]]  # The index of a keyword, and its tokens.
TOKEN_CACHE_SIZE = 1 << 17


class Token(NamedTuple):
    """A unit of matching, produced from `words[start:stop]`."""

    text: str
    start: int
    stop: int


class Match(NamedTuple):
    """An occurrence of a keyword at `words[start:stop]`."""

    start: int
    stop: int
    keyword_index: int
    match_type: MatchType


def tokenise_words(words: Sequence[str], tokenise: Callable[[str], Iterable[str]]) -> list[Token]:
    """Apply `tokenise` to each word, and record the word's index in its tokens."""
    return [Token(text, index, index + 1) for index, word in enumerate(words) for text in tokenise(word)]


class PhraseIndex:
    """Looks up keyword phrases. Two tokens match if their sets from `get_forms` intersect."""

    def __init__(
        self, phrases: Iterable[Phrase], get_forms: Callable[[str], frozenset[str]], match_type: MatchType
    ) -> None:
        self._get_forms, self._match_type = get_forms, match_type
        self._phrases_by_first_form: dict[str, set[tuple[int, tuple[str, ...]]]] = defaultdict(set)
        for keyword_index, phrase in phrases:
            for form in get_forms(phrase[0]) if phrase else ():
                self._phrases_by_first_form[form].add((keyword_index, tuple(phrase[1:])))
        self._get_candidates = lru_cache(TOKEN_CACHE_SIZE)(self._find_candidates)

    def find_matches(self, tokens: Sequence[Token]) -> Iterator[Match]:
        """Yield every occurrence of a phrase in `tokens`."""
        get_forms = self._get_forms
        for index, token in enumerate(tokens):
            for keyword_index, tail in self._get_candidates(token.text):
                if index + len(tail) < len(tokens) and all(
                    get_forms(expected) & get_forms(tokens[index + offset].text)
                    for offset, expected in enumerate(tail, 1)
                ):
                    yield Match(token.start, tokens[index + len(tail)].stop, keyword_index, self._match_type)

    def _find_candidates(self, text: str) -> list[tuple[int, tuple[str, ...]]]:
        """Return the keyword index and the remaining tokens of each phrase that can start with `text`."""
        groups = (self._phrases_by_first_form.get(form, ()) for form in self._get_forms(text))
        return sorted({candidate for group in groups for candidate in group})
