"""The text normaliser for references, hypotheses and training labels."""

import html
import re
import unicodedata
from collections.abc import Callable

from fl_app.errors import UserError
from fl_app.text.languages import LANGUAGE_TABLE

# Increment this whenever the output changes: scores from different versions are not comparable.
NORMALISER_VERSION = 2
# A stored run is recounted and resumed with the version that it recorded.
SUPPORTED_NORMALISER_VERSIONS = tuple(range(1, NORMALISER_VERSION + 1))

_ENTITY = re.compile(r"&#?\w{1,8};")
_STYLE = re.compile(r"</?(?:[biu]|em|strong)>|\x1b\[[0-9;]*m", re.IGNORECASE)
_TAG = re.compile(r"\[[^\[\]]*\]|<(?![\s0-9])[^<>]*>|\{[^{}]*\}|\+\+\w+\+\+")
_DIGIT = re.compile("[0-9]")
_LOOSE_APOSTROPHE = re.compile(r"'(?:(?<![^ ']')|(?![^ ']))")
# Tokenisers and typists separate an elided word from the next word, as in "l' homme".
_SPLIT_ELISION = {
    code: re.compile(rf"(?<![^ '])({language.elided_words})(?:' +| +' *)(?=[aeiouyhàâéèêëìîïòôùûœæ])")
    for code, language in LANGUAGE_TABLE.items()
    if language.elided_words
}
_JOINERS = "\u200c\u200d"
LANGUAGES = tuple(LANGUAGE_TABLE)
_CEDILLA = re.compile("(?<=[st])\u0327+")


class _LazyTranslationTable(dict[int, str]):
    """A table for `str.translate` that calls `convert` once for each distinct character."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._convert(chr(code)))


def _remove_typography(char: str) -> str:
    if char in "’‘ʼ´`′＇":
        return "'"
    if "ﬀ" <= char <= "ﬆ" or "！" <= char <= "～":
        return unicodedata.normalize("NFKC", char)
    is_format_character = unicodedata.category(char) == "Cf" and char not in _JOINERS + "\u200b"
    return "" if is_format_character or "\ufe00" <= char <= "\ufe0f" else char


_TYPOGRAPHY_TO_PLAIN = _LazyTranslationTable(_remove_typography)
_SYMBOL_TO_SPACE = _LazyTranslationTable(
    lambda char: char if unicodedata.category(char)[0] in "LMN" or char in _JOINERS + "'" else " "
)


def normalise(text: str, language: str | None, version: int = NORMALISER_VERSION) -> str:
    """Return lower-case NFC words separated by single spaces. Numbers are spelt out in `language`, if any."""
    if language is not None and language not in LANGUAGES:
        raise UserError(f"language: expected one of {', '.join(LANGUAGES)}, found {language!r}.")
    if version not in SUPPORTED_NORMALISER_VERSIONS:
        raise UserError(
            f"normaliser version: expected 1 to {NORMALISER_VERSION}, found {version!r}. Upgrade fedasr."
        )
    text = remove_markup(text)
    has_digits = language and _DIGIT.search(text)
    if has_digits:  # Compiling the number patterns takes 20 ms, so they are imported on demand.
        from fl_app.text.numbers import spell_numbers
        from fl_app.text.numbers.polish import remove_sentence_periods

        if language == "pl" and version > 1:
            text = remove_sentence_periods(text)
    text = unicodedata.normalize("NFC", text.lower())
    if language:
        text = text.replace("&", f" {LANGUAGE_TABLE[language].ampersand} ")
        if has_digits:
            text = spell_numbers(text, language, version)
    if language == "ro":
        text = unicodedata.normalize("NFC", _CEDILLA.sub("\u0326", unicodedata.normalize("NFD", text)))
    text = text.translate(_SYMBOL_TO_SPACE)
    if "'" in text:
        if version > 1 and language in _SPLIT_ELISION and ("' " in text or " '" in text):
            text = _SPLIT_ELISION[language].sub(r"\1'", text)
        text = _LOOSE_APOSTROPHE.sub(" ", text)
    words = text.split()
    return " ".join(words if text.isascii() else filter(None, map(_strip_leading_marks, words)))


def remove_markup(text: str) -> str:
    """Remove tags, styles and typographic variants, and decode HTML entities."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return _TAG.sub(" ", _STYLE.sub("", text.translate(_TYPOGRAPHY_TO_PLAIN)))


def _strip_leading_marks(word: str) -> str:
    """Remove the combining marks and joiners that remain from a removed symbol, such as an emoji."""
    for start, char in enumerate(word):
        if char.isalnum():
            return word[start:]
    return ""
