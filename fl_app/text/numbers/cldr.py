"""Integers as words, from the Unicode CLDR rule sets."""

from functools import cache, lru_cache

from unicode_rbnf import RbnfEngine

_FRENCH_SCALES = {
    2 * 10**6: "<%spellout-cardinal-masculine< millions[ >>];",
    2 * 10**9: "<%spellout-cardinal-masculine< milliards[ >>];",
}
_ROMANIAN_RULES = {
    14: "paisprezece;",
    15: ">>sprezece;",
    16: "șaisprezece;",
    17: ">>sprezece;",
    60: "șaizeci[ și >>];",
    70: "<%spellout-cardinal-feminine<zeci[ și >>];",
    2 * 10**3: "<%spellout-cardinal-feminine< $(cardinal,few{mii}other{de mii})$[ >>];",
    2 * 10**6: "<%spellout-cardinal-neuter< $(cardinal,few{milioane}other{de milioane})$[ >>];",
    2 * 10**9: "<%spellout-cardinal-neuter< $(cardinal,few{miliarde}other{de miliarde})$[ >>];",
    2 * 10**12: "<%spellout-cardinal-neuter< $(cardinal,few{bilioane}other{de bilioane})$[ >>];",
}
# Rules that replace or extend those of unicode-rbnf from normaliser version 2, by language and rule set.
_CORRECTIONS = {
    "fr": {
        "cardinal-masculine": _FRENCH_SCALES,
        "cardinal-feminine": _FRENCH_SCALES,
        "ordinal-second": {
            1: "=%spellout-ordinal-masculine=;",
            2: "second;",
            3: "=%spellout-ordinal-masculine=;",
        },
        "ordinal-seconde": {
            1: "=%spellout-ordinal-feminine=;",
            2: "seconde;",
            3: "=%spellout-ordinal-feminine=;",
        },
    },
    "ro": dict.fromkeys(("cardinal-masculine", "cardinal-feminine", "cardinal-neuter"), _ROMANIAN_RULES),
}


@lru_cache(maxsize=65536)
def spell_integer(value: int, language: str, ruleset: str = "numbering", corrected: bool = True) -> str:
    """Spell `value` by the CLDR rule set `spellout-<ruleset>`. Normaliser 1 passes `corrected=False`."""
    # format_number drops the soft hyphens that CLDR puts inside compounds.
    result = _load_engine(language, corrected).format_number(value, ruleset_names=[f"spellout-{ruleset}"])
    return result.text.lower()


@cache
def _load_engine(language: str, corrected: bool) -> RbnfEngine:
    engine = RbnfEngine.for_language(language)
    if corrected:
        for ruleset, rules in _CORRECTIONS.get(language, {}).items():
            for base_value, rule in rules.items():
                engine.add_rule(str(base_value), rule, f"spellout-{ruleset}")
    return engine
