"""Matches keywords by lemma, with numbers spelt out in keyword and transcript alike."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from rapidfuzz.distance import Levenshtein

from fl_app.search.lexicon import get_lexicon
from fl_app.search.phrase_index import TOKEN_CACHE_SIZE, Match, PhraseIndex, Token
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from fl_app.text.keyword_tokens import WILDCARD
from fl_app.text.normalise import normalise

_DIGIT = re.compile("[0-9]")
_LEADING_YEAR = re.compile(r"[12][0-9]{3}\b")
# A month in English and German, the languages that read a year differently from a quantity.
_YEAR_CUE = "august"
_NUMBER_CONTEXT_WORDS = 3
_ENGLISH_UNDER_100 = (
    r"(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)"
)
# Patterns on the normaliser's reading of a number, and what speakers also say there.
_COLLOQUIAL_RULES = {
    "en": (
        (rf"\bhundred(?= {_ENGLISH_UNDER_100}\b)", "hundred and"),
        (rf"\bthousand(?= {_ENGLISH_UNDER_100}\b(?! hundred))", "thousand and"),
        (r"^one(?= (?:hundred|thousand|[mb]illion)\b)", "a"),
        (r"\bpercent\b", "per cent"),
    ),
    "de": ((r"\bein(?=hundert|tausend)", ""),),
}


class LemmaMatcher:
    """Matches `keywords` in any inflection. `phrases` has the normalised tokens of each keyword."""

    def __init__(self, keywords: Sequence[str], language: str) -> None:
        self.lexicon = get_lexicon(language)
        self._language = language if language in CHARACTERS_BY_LANGUAGE else None
        self._normalise_word = lru_cache(TOKEN_CACHE_SIZE)(self._normalise_text)
        self.phrases = [[] if WILDCARD in keyword else self._normalise_text(keyword) for keyword in keywords]
        year_phrases = [
            (index, self._normalise_text(f"{_YEAR_CUE} {keyword}")[1:])
            for index, keyword in enumerate(keywords)
            if self.phrases[index] and _LEADING_YEAR.match(keyword)
        ]
        colloquial_phrases = [
            (index, reading.split())
            for index, keyword in enumerate(keywords)
            if _DIGIT.search(keyword)
            for reading in _list_colloquial_readings(" ".join(self.phrases[index]), language)
        ]
        phrases = [*enumerate(self.phrases), *year_phrases, *colloquial_phrases]
        self._index = PhraseIndex(phrases, self.lexicon.get_base_forms, "exact")

    def find_matches(self, words: Sequence[str]) -> Iterator[Match]:
        """Yield the matches in `words`, as the recogniser wrote them."""
        return self._index.find_matches(self._tokenise(words))

    def _normalise_text(self, text: str) -> list[str]:
        return normalise(text, self._language).split()

    def _tokenise(self, words: Sequence[str]) -> list[Token]:
        """Normalise each number together with its context, as in "March 1933" and "$5 million"."""
        context_indices = {
            neighbour
            for index, word in enumerate(words)
            if _DIGIT.search(word)
            for neighbour in range(index - _NUMBER_CONTEXT_WORDS, index + _NUMBER_CONTEXT_WORDS + 1)
        }
        tokens: list[Token] = []
        for is_context, group in groupby(range(len(words)), context_indices.__contains__):
            indices = list(group)
            # In a number's context, a sign such as "%" gets an empty token for its reading to replace.
            source = [
                Token(text, index, index + 1)
                for index in indices
                for text in self._normalise_word(words[index]) or [""] * is_context
            ]
            if is_context:
                tokens += _align_tokens(source, self._normalise_text(" ".join(words[i] for i in indices)))
            else:
                tokens += source
        return tokens


def _list_colloquial_readings(reading: str, language: str) -> set[str]:
    """Return other readings: "one hundred fifty" gives "a hundred and fifty", among others."""
    readings = {reading}
    for pattern, replacement in _COLLOQUIAL_RULES.get(language, ()):
        readings |= {re.sub(pattern, replacement, text) for text in readings}
    return readings - {reading}


def _align_tokens(source: Sequence[Token], texts: Sequence[str]) -> list[Token]:
    """Give each of `texts` the word span of the `source` tokens that it equals or replaces."""
    tokens: list[Token] = []
    source_index = text_index = 0
    for block in Levenshtein.editops([token.text for token in source], texts).as_matching_blocks():
        removed, inserted = source[source_index : block.a], texts[text_index : block.b]
        if inserted:
            origin = removed or [source[max(source_index - 1, 0)]]
            tokens += [Token(text, origin[0].start, origin[-1].stop) for text in inserted]
        elif removed and tokens:  # A reordered word: "$5 million" is read "five million dollars".
            tokens[-1] = tokens[-1]._replace(stop=removed[-1].stop)
        source_index, text_index = block.a + block.size, block.b + block.size
        tokens += source[block.a : source_index]
    return tokens
