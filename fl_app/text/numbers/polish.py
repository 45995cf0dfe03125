"""Polish ordinals, for which CLDR has no rules."""

import re

from fl_app.text.numbers.cldr import spell_integer

_STEM_WORDS = """pierwsz drug trzeci czwart piąt szóst siódm ósm dziewiąt dziesiąt jedenast dwunast trzynast
czternast piętnast szesnast siedemnast osiemnast dziewiętnast dwudziest trzydziest czterdziest pięćdziesiąt
sześćdziesiąt siedemdziesiąt osiemdziesiąt dziewięćdziesiąt setn dwusetn trzechsetn czterechsetn pięćsetn
sześćsetn siedemsetn osiemsetn dziewięćsetn tysięczn dwutysięczn"""
_STEM_VALUES = (*range(1, 20), *range(20, 100, 10), *range(100, 1000, 100), 1000, 2000)
_STEMS = dict(zip(_STEM_VALUES, _STEM_WORDS.split(), strict=True))
_MONTHS = "stycznia|lutego|marca|kwietnia|maja|czerwca|lipca|sierpnia|września|października|listopada|grudnia"
_NUMBER_START = r"(?<!\w)(?<![0-9][.,:])"
_DAY = re.compile(rf"{_NUMBER_START}(0?[1-9]|[12][0-9]|3[01])\.?(?=\s+(?:{_MONTHS})\b)")
_YEAR = re.compile(
    rf"(\b(?:w|we|po)\s+|\b(?:{_MONTHS})\s+)?{_NUMBER_START}([12][0-9]{{3}})(\s?(?:r|roku)\b|\b(?![.,][0-9]))"
)
_HYPHENATED = re.compile(
    rf"{_NUMBER_START}([1-9][0-9]{{0,3}})-(?:(?:w?sz|g|c|s?t|m|n)?i?(y|i|a|e|ą|ej|ego|emu|[yi]m|[yi]ch)|go)\b"
)
_DOTTED = re.compile(rf"(\b(?:w|we|na|po|o|przy)\s+)?{_NUMBER_START}([1-9][0-9]{{0,2}})\.(?=\s+([^\W0-9]+))")
_SENTENCE_END = re.compile(r"(?<=[0-9])\.(?=\s+[A-ZĄĆĘŁŃÓŚŹŻ][^\W0-9A-ZĄĆĘŁŃÓŚŹŻ]*\b)")
# Feminine locatives that ordinals often precede; their ending alone does not tell them from masculine ones.
_FEMININE_LOCATIVES = ("klasie", "lidze", "minucie", "połowie", "rundzie", "grupie", "stronie", "dekadzie")


def spell_polish_ordinal(value: int, ending: str) -> str:
    """Spell `value` with the `ending` of a hard-stem adjective, such as "y", "a" or "ego"."""
    # Only the tens and units inflect; the higher digits are read as a cardinal.
    last = value % 100 or value % 1000 or value
    parts = [last] if last in _STEMS else [last - last % 10, last % 10]
    if not all(part in _STEMS for part in parts):
        return spell_integer(value, "pl")
    words = [spell_integer(value - last, "pl")] if value != last else []
    words += [_STEMS[part] + ending for part in parts]
    # "drug" and "trzeci" are soft stems.
    return " ".join(words).replace("drugy", "drugi").replace("druge", "drugie").replace("trzeciy", "trzeci")


def remove_sentence_periods(text: str) -> str:
    """Remove a period between a number and a capitalised word, so that it does not mark an ordinal."""
    return _SENTENCE_END.sub("", text)


def spell_polish_ordinals(text: str) -> str:
    """Replace years, days of the month, and hyphenated or dotted ordinals by their words."""
    text = _YEAR.sub(_spell_year, text)
    text = _DAY.sub(lambda match: spell_polish_ordinal(int(match[1]), "ego"), text)
    text = _HYPHENATED.sub(
        lambda match: spell_polish_ordinal(int(match[1]), re.sub("^i", "y", match[2] or "ego")), text
    )
    return _DOTTED.sub(_spell_dotted_ordinal, text)


def _spell_year(match: re.Match[str]) -> str:
    cue, has_noun = match[1] or "", bool(match[3])
    is_locative = cue.strip() in ("w", "we", "po")
    if not has_noun and (is_locative or not cue):
        return match[0]
    return cue + spell_polish_ordinal(int(match[2]), "ym" if is_locative else "ego") + " roku" * has_noun


def _spell_dotted_ordinal(match: re.Match[str]) -> str:
    """Infer gender and case from the preposition and from the ending of the next word."""
    preposition, noun = match[1] or "", match[3]
    if noun in _FEMININE_LOCATIVES or noun.endswith(("i", "y")):
        ending = "ej"
    elif noun.endswith("em") or (preposition and noun.endswith(("u", "ie", "rze"))):
        ending = "ym"
    elif noun in ("dnia", "miejsca", "piętra", "stopnia"):
        ending = "ego"
    else:
        ending = {"a": "a", "ą": "ą", "ę": "ą", "e": "e", "o": "e", "u": "ego"}.get(noun[-1], "y")
    return preposition + spell_polish_ordinal(int(match[2]), ending)
