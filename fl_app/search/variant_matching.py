"""Matches other spellings of a keyword: folded, joined or split differently, or inside a compound."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from fl_app.search.compounds import CompoundSplitter
from fl_app.search.digit_matching import PhoneNumberMatcher, replace_number_words
from fl_app.search.folding import fold_text, get_folded_forms
from fl_app.search.lexicon import get_lexicon
from fl_app.search.phrase_index import TOKEN_CACHE_SIZE, Match, PhraseIndex, Token
from fl_app.text.keyword_tokens import WILDCARD, split_tokens
from fl_app.text.language_id import get_stop_words

_MIN_JOINED_LENGTH = 3  # "15" is not "1.5", but "911" is "9-1-1".


class VariantMatcher:
    """Finds the match types "spelling" and "compound" in one language."""

    def __init__(self, keywords: Sequence[str], language: str) -> None:
        self._language, self._stop_words = language, get_stop_words(language)
        self._get_forms = partial(get_folded_forms, language)
        phrases = [
            (index, phrase)
            for index, keyword in enumerate(keywords)
            if WILDCARD not in keyword and (phrase := split_tokens(keyword))
        ]
        # A single token is matched through its key: the keyword folded and without separators.
        self._folded_index = PhraseIndex(
            ((index, phrase) for index, phrase in phrases if len(phrase) > 1), self._get_forms, "spelling"
        )
        self._keyword_indices: dict[str, list[int]] = defaultdict(list)
        for index, phrase in phrases:
            for form in self._get_forms(phrase[-1]):
                self._keyword_indices[fold_text("".join(phrase[:-1])) + form].append(index)
        self._sorted_keys = sorted(self._keyword_indices)
        self._has_digits = any(token.isdigit() for _, phrase in phrases for token in phrase)
        self._phone_numbers = PhoneNumberMatcher(keywords)
        self._splitter = CompoundSplitter(get_lexicon(language), self._keyword_indices)
        self._get_compound_keywords = lru_cache(TOKEN_CACHE_SIZE)(self._find_compound_keywords)
        self._get_key_lookup = lru_cache(TOKEN_CACHE_SIZE)(self._look_up_key)

    def find_matches(self, tokens: Sequence[Token]) -> Iterator[Match]:
        """Yield the matches in `tokens`. They can overlap."""
        yield from self._folded_index.find_matches(tokens)
        yield from self._find_joined_matches(tokens)
        if self._has_digits:
            digit_tokens = replace_number_words(tokens, self._language)
            yield from self._find_joined_matches(digit_tokens)
            yield from self._phone_numbers.find_matches(digit_tokens)
        for token in tokens:
            for keyword_index in self._get_compound_keywords(token.text):
                yield Match(token.start, token.stop, keyword_index, "compound")

    def _find_joined_matches(self, tokens: Sequence[Token]) -> Iterator[Match]:
        """Concatenate the tokens from each start for as long as the result is a prefix of a key."""
        for start, first_token in enumerate(tokens):
            prefix: str | None = ""
            stop = start
            while prefix is not None and stop < len(tokens):
                keyword_indices, prefix = self._get_key_lookup(prefix, tokens[stop].text)
                stop += 1
                # "thé" is not "the", and "well" is not "we'll".
                if keyword_indices and not self._stop_words.issuperset(t.text for t in tokens[start:stop]):
                    for keyword_index in keyword_indices:
                        yield Match(first_token.start, tokens[stop - 1].stop, keyword_index, "spelling")

    def _look_up_key(self, prefix: str, text: str) -> tuple[list[int], str | None]:
        """Return the keywords that `text` completes after `prefix`, and the next prefix if a key has it."""
        keys = [prefix + form for form in self._get_forms(text)]
        keyword_indices = {
            index
            for key in keys
            if not prefix or len(key) >= _MIN_JOINED_LENGTH
            for index in self._keyword_indices.get(key, ())
        }
        next_prefix = prefix + fold_text(text)
        position = bisect_left(self._sorted_keys, next_prefix)
        is_prefix = position < len(self._sorted_keys) and self._sorted_keys[position].startswith(next_prefix)
        return sorted(keyword_indices), next_prefix if is_prefix else None

    def _find_compound_keywords(self, text: str) -> list[int]:
        keys = () if text in self._stop_words else self._splitter.find_constituents(text)
        return sorted({index for key in keys for index in self._keyword_indices[key]})
