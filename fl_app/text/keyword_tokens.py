"""The tokeniser that keywords and transcripts share.

It depends on neither the language nor the neighbouring words. The tokens of any run of words are therefore a
contiguous slice of the tokens of the whole text, which `normalise` does not guarantee for numbers.
"""

import fnmatch
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

import regex

WILDCARD = "*"

_INVISIBLE = regex.compile(r"(?V1)[\p{Cf}\p{Variation_Selector}--\u200b]")
_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ´`′", "'"))
# Scripts without spaces give one token per character. So do the signs that change a number's meaning.
_SINGLE = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\p{Sc}%"
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{_SINGLE}]]"
_NEGATION = r"(?:(?<=n)'t\b)?"  # "won't" does not contain the word "won".
_TOKEN = regex.compile(rf"(?V1)[{_SINGLE}]|{_LETTER}+{_NEGATION}|\p{{N}}+")
_PATTERN_TOKEN = regex.compile(
    rf"(?V1)[{_SINGLE}]|\**(?:{_LETTER}[{_LETTER}*]*{_NEGATION}|\p{{N}}[\p{{N}}*]*)|(?<!\S)\*+(?!\S)"
)


@lru_cache(1 << 17)
def split_tokens(text: str) -> tuple[str, ...]:
    """Return the lower-case runs of letters and runs of digits, and each currency or percent sign."""
    return tuple(_TOKEN.findall(_normalise_characters(text)))


def split_pattern_tokens(keyword: str) -> tuple[str, ...]:
    """Tokenise like `split_tokens`, but keep each wildcard in its token."""
    return tuple(_PATTERN_TOKEN.findall(_normalise_characters(keyword)))


def compile_wildcard(pattern_token: str) -> Callable[[str], object]:
    """Return a predicate on a whole token. `fnmatch` emits atomic groups, which bound the backtracking."""
    return re.compile(fnmatch.translate(pattern_token)).match


def _normalise_characters(text: str) -> str:
    if text.isascii():
        return text.lower().replace("`", "'")
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text).translate(_APOSTROPHES)).lower()
