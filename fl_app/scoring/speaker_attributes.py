"""Maps a corpus's speaker metadata to labels from fixed lists. An unrecognised value gives None."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable
from typing import Literal

Attribute = Literal["gender", "age", "accent"]

_GENDERS = {
    "female": ("f", "w", "woman", "female feminine"),
    "male": ("m", "man", "male masculine"),
    "other": ("nonbinary", "non binary", "diverse"),
}
AGE_BANDS = ("under 13", "13-19", "20-29", "30-39", "40-59", "60 and over")
_BAND_STARTS = (13, 20, 30, 40, 60)
_DECADES = {"teens": 15, "twenties": 20, "thirties": 30, "forties": 40, "fourties": 40, "fifties": 50}
_DECADES |= dict.fromkeys(("sixties", "seventies", "eighties", "nineties"), 60)
_MAX_AGE = 120
# Common Voice's choices for English, in its old and its current spelling.
_ACCENTS = {
    "Australia": ("australian english", "en au"),
    "Canada": ("canadian english", "en ca"),
    "England": ("england english",),
    "Hong Kong": ("hongkong", "hong kong english"),
    "India and South Asia": ("indian", "india and south asia india pakistan sri lanka", "en in"),
    "Ireland": ("irish english", "en ie"),
    "Malaysia": ("malaysian english",),
    "New Zealand": ("newzealand", "new zealand english", "en nz"),
    "Philippines": ("filipino",),
    "Scotland": ("scottish english",),
    "Singapore": ("singaporean english",),
    "Southern Africa": ("african", "southern african south africa zimbabwe namibia"),
    "United States": ("us", "usa", "united states english", "american", "en us"),
    "Wales": ("welsh english",),
}


def _fold_text(value: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", value).casefold()))


def _find_label(value: str, spellings: dict[str, tuple[str, ...]]) -> str | None:
    folded = _fold_text(value)
    return next(
        (label for label, aliases in spellings.items() if folded and folded in (_fold_text(label), *aliases)),
        None,
    )


def parse_gender(value: str) -> str | None:
    """Return "female", "male", "other" or None."""
    return _find_label(value, _GENDERS)


def parse_accent(value: str, allowed: Iterable[str] = ()) -> str | None:
    """Return a label from `allowed` or the built-in list, never the corpus's own spelling."""
    return _find_label(value, dict.fromkeys(allowed, ())) or _find_label(value, _ACCENTS)


def parse_age_band(value: str) -> str | None:
    """Return the entry of AGE_BANDS for an age in years, a decade, or a range within one band."""
    text = value.strip().casefold()
    if text in AGE_BANDS:
        return text
    if text in _DECADES:
        years = [_DECADES[text]]
    elif match := re.fullmatch(
        r"(\d{1,3})(?:[.,]\d+)?(?:\s*(?:-|–|to)\s*(\d{1,3}))?\s*(?:'?s|y|yrs|years?)?", text
    ):
        years = [int(number) for number in match.groups() if number]
    elif (match := re.fullmatch(r"(\d{1,3})\s*\+", text)) and int(match[1]) >= _BAND_STARTS[-1]:
        years = [int(match[1])]
    else:
        return None
    bands = {AGE_BANDS[bisect_right(_BAND_STARTS, age)] for age in years}
    # Many corpora use 0 for an unknown age.
    return bands.pop() if len(bands) == 1 and 0 < max(years) <= _MAX_AGE else None
