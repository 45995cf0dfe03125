"""Ordinals that are marked by a period, a hyphen or the neighbouring words instead of a plain suffix."""

import re

from fl_app.text.numbers.cldr import spell_integer
from fl_app.text.numbers.polish import spell_polish_ordinals
from fl_app.text.numbers.years import GERMAN_MONTHS, spell_year

_VERSION_1_GERMAN_ORDINAL = re.compile(
    r"\b((?:am|im|vom|zum|beim|dem|den|des)\s+)([1-9][0-9]{0,2})\.(?=\s+\w)"
)
_GERMAN_POSSESSIVE = "(?:[kmds]?ein|ihr|unser|eur|dies|jed)"
# Only a determiner fixes both that the period marks an ordinal and which ending the ordinal takes.
_GERMAN_RULESETS = {
    rf"(?:in|an|auf|aus|bei|mit|nach|seit|von|vor|zu|ab|während|wegen)\s+der|am|im|vom|zum|zur|beim|dem|den|des"
    rf"|{_GERMAN_POSSESSIVE}e[mn]|(?:[kmds]?ein|ihr|unser|eur)e[rs]": "ordinal-n",
    rf"der|die|das|ins|ans|(?:dies|jed)e[rs]|{_GERMAN_POSSESSIVE}e": "ordinal",
}
_GERMAN_DETERMINERS = [(re.compile(pattern), ruleset) for pattern, ruleset in _GERMAN_RULESETS.items()]
_GERMAN_DOTTED = re.compile(
    rf"""(?:\b(?P<word>{"|".join(_GERMAN_RULESETS)}|bis|seit|ab|und|oder)\s+)?(?<!\w)(?<![0-9][.,:])(?P<value>[0-9]{{1,3}})\.
    (?:(?P<month>0?[1-9]|1[0-2])\.(?P<year>[12][0-9]{{3}})?(?![0-9]|\.[0-9])
        |(?=\s*(?:(?:bis|und|[-–])\s*[0-9]{{1,2}}\.\s*)?(?P<month_name>{GERMAN_MONTHS})\b)
        |(?=\s+\w))""",
    re.VERBOSE,
)
_GERMAN_DECADE = re.compile(r"(?<![\w.,])((?:1[1-9]|20)?[1-9]0)(?=ern?\b)")

# Keyboards lack º and ª, so people type a degree sign or a letter. A determiner tells 3° from three degrees.
_ROMANCE_DETERMINERS = {
    "es": ("el|del|al|un|su", "la|una|su"),
    "it": ("il|al|dal|del|nel|sul|un|suo|(?:d?al|del|nel|sul)?l'", "(?:d?al|del|nel|sul)?l[a']|una|sua"),
    "pt": ("[adn]?o|pelo|um|seu|em", "[dn]?a|à|pela|uma|sua"),
}
_ROMANCE_INDICATORS = {
    language: (
        re.compile(rf"(\b(?:{masculine})\s*[0-9]+|(?<![\w.,-])1(?=.\s\w{{2}}))\.?[°o](?!\w|\s[cf]\b)"),
        re.compile(rf"(\b(?:{feminine})\s*[0-9]+)\.?[°a^](?!\w)"),
    )
    for language, (masculine, feminine) in _ROMANCE_DETERMINERS.items()
}

_ROMANIAN_ORDINAL = re.compile(
    r"(?<!\w)(?<![0-9][.,])(?:([1-9][0-9]{0,8})(?:-?(lea|ul)|-(a))|(?<=\ba\s)([1-9][0-9]{0,8})a)\b"
)


def spell_ordinals(text: str, language: str) -> str:
    """Replace these ordinals by their words, or by a suffixed form that `spell_quantities` spells."""
    if language == "de":
        text = _GERMAN_DECADE.sub(lambda match: spell_year(match[1], "de"), text)
        return _GERMAN_DOTTED.sub(_spell_german_ordinal, text)
    if language == "pl":
        return spell_polish_ordinals(text)
    if language == "ro":
        return _ROMANIAN_ORDINAL.sub(_spell_romanian_ordinal, text)
    if language in _ROMANCE_INDICATORS:
        masculine, feminine = _ROMANCE_INDICATORS[language]
        return feminine.sub(r"\1ª", masculine.sub(r"\1º", text))
    return text


def spell_version_1_german_ordinals(text: str) -> str:
    """Spell the only ordinals without a suffix that normaliser version 1 supports."""
    return _VERSION_1_GERMAN_ORDINAL.sub(
        lambda match: match[1] + spell_integer(int(match[2]), "de", "ordinal-n"), text
    )


def _spell_german_ordinal(match: re.Match[str]) -> str:
    word, value = match["word"] or "", int(match["value"])
    is_date = (match["month_name"] or match["year"]) and value <= 31
    ruleset = next((name for pattern, name in _GERMAN_DETERMINERS if pattern.fullmatch(word)), None)
    if ruleset is None:
        if not is_date:
            return match[0]
        ruleset = "ordinal-n" if word or match.string.endswith(("-", "–"), 0, match.start()) else "ordinal-r"
    words = [word, spell_integer(value, "de", ruleset)]
    if match["month"]:
        words.append(spell_integer(int(match["month"]), "de", ruleset))
    if match["year"]:
        words.append(spell_year(match["year"], "de"))
    return f" {' '.join(words)} "


def _spell_romanian_ordinal(match: re.Match[str]) -> str:
    value, is_masculine = int(match[1] or match[4]), bool(match[2])
    if value == 1:
        return "primul" if is_masculine else "prima"
    if is_masculine:
        cardinal = re.sub("mie$", "mii", spell_integer(value, "ro"))
        return cardinal + ("lea" if cardinal[-1] in "aăeiu" else "ulea")
    cardinal = spell_integer(value, "ro", "cardinal-feminine")
    return re.sub("(?:[aău]|(?<=mi)e)$", "", re.sub("ci$", "ce", cardinal)) + "a"
