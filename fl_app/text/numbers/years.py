"""Years and decades, which English and German read in pairs of digits."""

import re

from fl_app.text.numbers.cldr import spell_integer

GERMAN_MONTHS = "januar|februar|märz|april|mai|juni|juli|august|september|oktober|november|dezember"
_WORDS_BEFORE_YEAR = {
    "en": "in|since|until|year|january|february|march|april|may|june|july|august|september|october|november"
    "|december",
    "de": f"seit|jahr|jahre|{GERMAN_MONTHS}",
}
_YEAR_PATTERNS = {
    language: re.compile(
        rf"\b((?:{words})(?:\s[0-9]{{1,2}}(?:st|nd|rd|th)?)?[\s,(]+)"
        r"((?:1[1-9]|20)[0-9]{2})\b(?![.,][0-9]|\s?[%€$£])"
    )
    for language, words in _WORDS_BEFORE_YEAR.items()
}
_ENGLISH_DECADE = re.compile(r"(?<![\w.,])((?:1[1-9]|20)?[1-9]0)'?s\b")


def spell_years(text: str, language: str) -> str:
    """Replace English decades, and years that follow a month or a word such as "since", by their words."""
    if language == "en":
        text = _ENGLISH_DECADE.sub(lambda match: re.sub("ys$", "ies", spell_year(match[1], "en") + "s"), text)
    if pattern := _YEAR_PATTERNS.get(language):
        text = pattern.sub(lambda match: match[1] + spell_year(match[2], language), text)
    return text


def spell_year(digits: str, language: str) -> str:
    """Spell `digits` as a year: "1933" gives "nineteen thirty-three"."""
    return spell_integer(int(digits), language, "numbering-year")
