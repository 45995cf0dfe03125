"""Matches keywords in which `*` stands for any characters within one word."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from fl_app.search.folding import fold_spellings, get_folded_forms
from fl_app.search.phrase_index import TOKEN_CACHE_SIZE, Match, Token, tokenise_words
from fl_app.text.keyword_tokens import WILDCARD, compile_wildcard, split_pattern_tokens, split_tokens

_INDEXED_PREFIX_LENGTH = 3
TokenPredicate = Callable[[str], bool]


class _Pattern(NamedTuple):
    keyword_index: int
    predicates: list[TokenPredicate]


class WildcardMatcher:
    """Finds the match type "wildcard" in one language."""

    def __init__(self, keywords: Sequence[str], language: str) -> None:
        self._get_forms = partial(get_folded_forms, language)
        self._patterns_by_prefix: dict[str, list[_Pattern]] = defaultdict(list)
        for index, keyword in enumerate(keywords):
            if WILDCARD not in keyword or not split_tokens(keyword):
                continue
            # The second phrase has each word's tokens joined, so that "e-mail*" finds "emailed".
            joined_words = ("".join(split_pattern_tokens(word)) for word in keyword.split())
            for phrase in {split_pattern_tokens(keyword), tuple(filter(None, joined_words))} - {()}:
                pattern = _Pattern(index, [self._compile_token(token) for token in phrase])
                spellings = self._get_spellings(phrase[0])
                for prefix in {text.partition(WILDCARD)[0][:_INDEXED_PREFIX_LENGTH] for text in spellings}:
                    self._patterns_by_prefix[prefix].append(pattern)
        self._get_candidates = lru_cache(TOKEN_CACHE_SIZE)(self._find_candidates)

    def find_matches(self, words: Sequence[str], tokens: Sequence[Token]) -> Iterator[Match]:
        """Yield the matches in `tokens`, and in `words` with each word's tokens joined."""
        if not self._patterns_by_prefix:
            return
        yield from self._find_token_matches(tokens)
        # With each word's tokens joined, "email*" finds "e-mailed".
        joined_tokens = tokenise_words(words, lambda word: filter(None, ["".join(split_tokens(word))]))
        yield from self._find_token_matches(joined_tokens)

    def _find_token_matches(self, tokens: Sequence[Token]) -> Iterator[Match]:
        for index, token in enumerate(tokens):
            for keyword_index, predicates in self._get_candidates(token.text):
                window = tokens[index : index + len(predicates)]
                if len(window) == len(predicates) and all(
                    predicate(item.text) for predicate, item in zip(predicates, window, strict=True)
                ):
                    yield Match(token.start, window[-1].stop, keyword_index, "wildcard")

    def _find_candidates(self, text: str) -> list[_Pattern]:
        lengths = range(_INDEXED_PREFIX_LENGTH + 1)
        prefixes = sorted({form[:length] for form in self._get_forms(text) for length in lengths})
        patterns = (pattern for prefix in prefixes for pattern in self._patterns_by_prefix.get(prefix, ()))
        return [pattern for pattern in patterns if pattern.predicates[0](text)]

    def _get_spellings(self, pattern_token: str) -> frozenset[str]:
        if WILDCARD in pattern_token:
            return frozenset(fold_spellings(pattern_token))
        return self._get_forms(pattern_token)

    def _compile_token(self, pattern_token: str) -> TokenPredicate:
        matchers = [compile_wildcard(spelling) for spelling in self._get_spellings(pattern_token)]
        return lambda text: any(matcher(form) for matcher in matchers for form in self._get_forms(text))
