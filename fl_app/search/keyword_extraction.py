"""Extracts a keyword list from documents, by lemma frequency."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from fl_app.search.lexicon import get_lexicon
from fl_app.text.language_id import detect_language, get_stop_words
from fl_app.text.normalise import normalise

_ADDRESS = re.compile(r"(?<!\S)\S{0,200}?(?:://|www\.|@)\S*")
_WORD = re.compile(r"\w+(?:['’]\w+)*")
_ORDINAL_FORMATS = {"en": ("{}th",), "de": ("am {}. x", "der {}te"), "fr": ("{}e", "1er", "1re")}
_ORDINAL_FORMATS |= dict.fromkeys(("es", "it", "pt"), ("{}º", "{}ª"))
_MIN_WORD_LENGTH = 3


@dataclass(frozen=True)
class KeywordList:
    """The result of `make_keywords`."""

    language: str
    counts: dict[str, int]  # By lemma, most frequent first.


def make_keywords(
    texts: Iterable[str], *, language: str | None = None, top: int = 100, excluded: Iterable[str] = ()
) -> KeywordList:
    """Return the `top` most frequent lemmas, minus `excluded`. Stop words, dates and numbers are ignored."""
    token_counts: Counter[str] = Counter()
    for text in texts:
        cleaned = _ADDRESS.sub(" ", unicodedata.normalize("NFKC", text).replace("\u00ad", ""))
        token_counts.update(_WORD.findall(cleaned))
    language = language or detect_language(map(str.lower, token_counts.elements()))
    lexicon = get_lexicon(language)
    stop_words = get_stop_words(language) | get_stop_words(language, "dates")
    is_number = _compile_number_pattern(language).fullmatch
    counts: Counter[str] = Counter()
    for token, count in token_counts.items():
        if not re.fullmatch(r"[^\d_]+", token) or (word := normalise(token, language)) in stop_words:
            continue
        for part in word.split("'"):
            lemma = lexicon.get_lemma(part.capitalize() if language == "de" and token[0].isupper() else part)
            is_ignored = any(form in stop_words or is_number(form) for form in (part, lemma))
            if len(part) >= _MIN_WORD_LENGTH and not is_ignored:
                counts[lemma] += count
    excluded_forms = {form for word in excluded for form in lexicon.get_base_forms(normalise(word, language))}
    ranked = sorted(counts, key=lambda lemma: (-counts[lemma], lemma))[:top]
    return KeywordList(language, {lemma: counts[lemma] for lemma in ranked if lemma not in excluded_forms})


@cache
def _compile_number_pattern(language: str) -> re.Pattern[str]:
    values = [*range(101), *range(200, 1000, 100), 1000, 2000, 5000, 1_000_000, 2_000_000, 5_000_000]
    numerals = [*map(str, values), "1,000,000,000" if language == "en" else "0"]
    numerals += [form.format(day) for form in _ORDINAL_FORMATS.get(language, ()) for day in range(1, 32)]
    words = {word for text in numerals for word in normalise(text, language).split() if len(word) > 2}
    if language in ("de", "it"):  # These languages write a number as one word.
        words |= {"hundert", "tausend", "und", "ein"} if language == "de" else {"mila"}
        return re.compile(f"(?:{'|'.join(sorted(words))}){{1,6}}")
    return re.compile("|".join(sorted(words)))
