"""The lemmas and inflections of normalised words, from simplemma's dictionaries."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

import simplemma
from simplemma.strategies import DEFAULT_DICTIONARY_FACTORY
from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

from fl_app.search.phrase_index import TOKEN_CACHE_SIZE

# Names are in no dictionary, and these languages inflect them.
_NAME_ENDINGS = {
    "en": "s",
    "de": "s",
    "pl": "a|u|owi|em|iem|ie|e|y|i|ą|ę|o|ów|om|ami|ach|owie|ego|emu|m|iej|ch",
    "ro": "ul|ului|ei|ii|lor",
}
_MIN_STEM_LENGTH = 4


class Lexicon:
    """The dictionary of one language, which is empty if simplemma does not support the language."""

    def __init__(self, language: str) -> None:
        self.language = language
        is_supported = language in SUPPORTED_LANGUAGES
        self._dictionary = DEFAULT_DICTIONARY_FACTORY.get_dictionary(language) if is_supported else {}
        self._endings = _NAME_ENDINGS.get(language, "").split("|")
        self.get_base_forms = lru_cache(TOKEN_CACHE_SIZE)(self._find_base_forms)

    def contains(self, word: str) -> bool:
        """Return whether the lower-case `word` is in the dictionary."""
        return word in self._dictionary or (self.language == "de" and word.capitalize() in self._dictionary)

    def get_lemma(self, word: str) -> str:
        """Return the lower-case lemma. In German, capitalisation distinguishes a noun from a verb."""
        return simplemma.lemmatize(word, self.language).lower() if self._dictionary else word.lower()

    def find_inflections(self, words: Iterable[str]) -> dict[str, set[str]]:
        """Return the inflected forms of each word, in one pass over the dictionary."""
        base_forms = {word: self.get_base_forms(word) for word in words}
        forms: dict[str, set[str]] = {lemma: set() for lemmas in base_forms.values() for lemma in lemmas}
        for form, lemma in self._dictionary.items():
            if (inflections := forms.get(lemma.lower())) is not None and form.isalpha():
                inflections.add(form.lower())
        return {word: {word}.union(*(forms[lemma] for lemma in base_forms[word])) for word in base_forms}

    def _find_base_forms(self, word: str) -> frozenset[str]:
        """Two words match if they share a base form. An apostrophe also ends a word, as in "l'arme"."""
        parts = {word, *(part for part in word.split("'") if len(part) > 2 and not word.endswith("n't"))}
        forms = parts | {self.get_lemma(part) for part in parts}
        if self.language == "de":
            forms.add(self.get_lemma(word.capitalize()))
        if not self.contains(word):
            stems = {word.removesuffix(ending) for ending in self._endings}
            if self.language in ("pl", "ro"):
                stems.add(re.sub("[aeio]$", "", word))
            forms |= {stem for stem in stems if len(stem) >= _MIN_STEM_LENGTH and not self.contains(stem)}
        return frozenset(forms)


get_lexicon = cache(Lexicon)
