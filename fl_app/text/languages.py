"""The table of supported languages, and the parsing of their codes and names."""

import re
import unicodedata
from typing import NamedTuple


class Language(NamedTuple):
    """What fedasr knows of one language, besides its stop words and its number spelling."""

    name: str
    aliases: str  # ISO 639-2 codes and the native name, without accents, separated by spaces.
    letters: str  # Besides a to z. Their order is part of every initial model's hash.
    ampersand: str  # The word for "&".
    elided_words: str = ""  # A pattern of the words that end in an apostrophe, as in "l'homme".


LANGUAGE_TABLE = {
    "en": Language("English", "eng", "", "and"),
    "de": Language("German", "deu ger deutsch", "äöüß", "und"),
    "fr": Language(
        "French",
        "fra fre francais",
        "àâæçéèêëîïôœùûüÿ",
        "et",
        "[cdjlmnst]|(?:jus|lors|puis|quoi|quel)?qu|aujourd",
    ),
    "es": Language("Spanish", "spa espanol", "áéíñóúü", "y"),
    "it": Language(
        "Italian",
        "ita italiano",
        "àèéìòù",
        "e",
        "[cdlmstv]|(?:d?a|de|ne|su|que)ll|un|quest|anch|com|dov|cos|senz|tutt|nessun|sant|mezz",
    ),
    "pt": Language("Portuguese", "por portugues", "áàâãçéêíóôõú", "e"),
    "pl": Language("Polish", "pol polski", "ąćęłńóśźż", "i"),
    "ro": Language("Romanian", "ron rum romana", "ăâîșț", "și"),
}
OTHER_LANGUAGE = "other"  # It has no letters of its own, and its numbers are not spelt out.
LANGUAGE_CODES = (*LANGUAGE_TABLE, OTHER_LANGUAGE)

_CODES_BY_SPELLING = {OTHER_LANGUAGE: OTHER_LANGUAGE} | {
    spelling: code
    for code, language in LANGUAGE_TABLE.items()
    for spelling in (code, language.name.lower(), *language.aliases.split())
}
_REGION_SUFFIX = re.compile(r"[-_]([a-z]{2}|[0-9]{3})$")
_SEPARATORS = re.compile(r"(?:[\s,;/+&\[\]]|\band\b)+")


def parse_language(value: object) -> str:
    """Return the code for a code such as `DE` or `de-AT`, or a name such as `German`. Raises ValueError."""
    text = unicodedata.normalize("NFD", str(value).strip().lower())
    spelling = _REGION_SUFFIX.sub("", "".join(char for char in text if not unicodedata.combining(char)))
    if spelling not in _CODES_BY_SPELLING:
        raise ValueError(f"expected one of {', '.join(LANGUAGE_TABLE)} or {OTHER_LANGUAGE}")
    return _CODES_BY_SPELLING[spelling]


def parse_languages(value: object) -> tuple[str, ...]:
    """Return the distinct codes of a list, or of text such as "de, fr", in the order of LANGUAGE_CODES."""
    items = value if isinstance(value, list | tuple) else [value]
    words = [word for item in items for word in _SEPARATORS.split(str(item)) if word]
    return tuple(sorted(set(map(parse_language, words or [""])), key=LANGUAGE_CODES.index))


def get_language_name(code: str) -> str:
    """Return the English name of the language `code`."""
    return LANGUAGE_TABLE[code].name if code in LANGUAGE_TABLE else code.capitalize()


def get_normaliser_language(code: str) -> str | None:
    """Return the `language` argument of `normalise` for text in the language `code`."""
    return code if code in LANGUAGE_TABLE else None
