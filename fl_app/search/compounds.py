"""Splits a compound into its constituents, using the language's dictionary."""

from collections.abc import Collection, Iterator

from fl_app.search.folding import fold_spellings
from fl_app.search.lexicon import Lexicon
from fl_app.text.language_id import get_stop_words

# Minimum letter counts of the keyword and of the other constituents. Short strings are often words by chance
# ("car" + "pet"), above all in the languages that form few compounds.
_MIN_LENGTHS = {"de": (3, 3), "en": (3, 4)}
_DEFAULT_MIN_LENGTHS = (5, 5)
# From this length, a keyword inside an out-of-dictionary word matches whatever surrounds it.
_MIN_UNCHECKED_LENGTH = 6
_MAX_WORD_LENGTH, _KEY_PREFIX_LENGTH = 64, 2
# Dictionary words that are suffixes far more often than constituents: "mess" + "age", "sit" + "ting".
_SUFFIXES = {"en": ("age", "ally", "ant", "ate", "ice", "ion", "ling", "ting")}
_GERMAN_LINKING_ELEMENTS = ("", "s", "es", "n", "en", "e")


class CompoundSplitter:
    """Finds `keys`, the folded keywords, as constituents of longer words."""

    def __init__(self, lexicon: Lexicon, keys: Collection[str]) -> None:
        self._keys, self._key_prefixes = keys, {key[:_KEY_PREFIX_LENGTH] for key in keys}
        self._suffixes = _SUFFIXES.get(lexicon.language, ())
        self._lexicon, self._is_german = lexicon, lexicon.language == "de"
        self._min_keyword_length, self._min_length = _MIN_LENGTHS.get(lexicon.language, _DEFAULT_MIN_LENGTHS)
        self._linking_elements = _GERMAN_LINKING_ELEMENTS if self._is_german else ("",)

    def find_constituents(self, token: str) -> Iterator[str]:
        """Yield each key that is a constituent of `token`."""
        if not (token.isalpha() and self._min_keyword_length < len(token) <= _MAX_WORD_LENGTH):
            return
        is_known = self._lexicon.contains(token)
        # The lemma keeps an ending from completing a constituent, as in "car" + "rots".
        word = self._lexicon.get_lemma(token) if is_known and not self._is_german else token
        for start in range(len(word) - self._min_keyword_length + 1):
            spellings = fold_spellings(word[start : start + _KEY_PREFIX_LENGTH])
            if self._key_prefixes.isdisjoint(spelling[:_KEY_PREFIX_LENGTH] for spelling in spellings):
                continue
            for stop in range(start + self._min_keyword_length, len(word) + (start > 0)):
                prefix, part, suffix = word[:start], word[start:stop], word[stop:]
                if (suffix or part) in self._suffixes:
                    continue
                spellings = fold_spellings(part)
                if self._is_german and suffix and len(part) > self._min_length:
                    spellings |= fold_spellings(f"{part}e")  # "Grenze" in "Grenzkontrolle".
                matched_keys = [spelling for spelling in spellings if spelling in self._keys]
                if matched_keys and (
                    (not is_known and len(part) >= _MIN_UNCHECKED_LENGTH)
                    or self._are_constituents(prefix, suffix)
                ):
                    yield from matched_keys

    def _are_constituents(self, prefix: str, suffix: str) -> bool:
        """After a prefix, a German linking element alone is an inflection: "Schuss" + "waffe" + "n"."""
        links = self._linking_elements
        return (not prefix or any(self._is_word(prefix.removesuffix(link)) for link in links)) and (
            (bool(prefix) and suffix in links)
            or any(self._is_word(suffix.removeprefix(link)) for link in links)
        )

    def _is_word(self, text: str) -> bool:
        return (
            len(text) >= self._min_length
            and text not in get_stop_words(self._lexicon.language)
            and (self._lexicon.contains(text) or (self._is_german and self._is_word_pair(text)))
        )

    def _is_word_pair(self, text: str) -> bool:
        contains = self._lexicon.contains
        return any(
            contains(text[index:])
            and any(contains(text[:index].removesuffix(link)) for link in self._linking_elements)
            for index in range(self._min_length + 1, len(text) - self._min_length)
        )
