"""The spellings of a token without diacritics, so that Müller, Mueller and Muller compare equal."""

import re
from functools import lru_cache

from anyascii import anyascii

from fl_app.search.lexicon import get_lexicon
from fl_app.search.phrase_index import TOKEN_CACHE_SIZE
from fl_app.text.language_id import get_stop_words

# Latin, Greek and Cyrillic. Transliterating other scripts would merge their many homophones.
_TRANSLITERABLE = re.compile("[\u00c0-\u052f\u1e00-\u1fff]+")
_TO_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_DIGRAPH = re.compile("(?<=[aou])(?<![aeq]u)e(?=.)")


@lru_cache(TOKEN_CACHE_SIZE)
def fold_text(text: str) -> str:
    """Transliterate the Latin, Greek and Cyrillic letters of `text` to lower-case ASCII."""
    return _TRANSLITERABLE.sub(lambda run: anyascii(run[0]).lower().replace("'", ""), text)


def fold_spellings(text: str) -> set[str]:
    """Return `text` folded with "ü" as "u", and with "ü" as "ue"."""
    return {text} if text.isascii() else {fold_text(text), fold_text(text.translate(_TO_DIGRAPHS))}


@lru_cache(TOKEN_CACHE_SIZE)
def get_folded_forms(language: str, token: str) -> frozenset[str]:
    """Return the folded spellings of `token` and of its lemmas."""
    if token in get_stop_words(language) or not token.isalpha():
        return frozenset(fold_spellings(token))
    dictionary = get_lexicon(language)
    forms = {spelling for lemma in dictionary.get_base_forms(token) for spelling in fold_spellings(lemma)}
    if not dictionary.contains(token):  # "Mueller" may be "Muller", but "poet" is not "pot".
        forms |= {_DIGRAPH.sub("", form) for form in forms}
    return frozenset(forms)
