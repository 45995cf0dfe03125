"""Times of day, such as `10:05`, `8.00 Uhr` and `14h30`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from unicode_rbnf.plural_rules import get_plural_category

from fl_app.text.numbers.cldr import spell_integer
from fl_app.text.numbers.polish import spell_polish_ordinal


@dataclass(frozen=True)
class _Time:
    hour: int
    minute: int
    cue: str  # The words before the time that identify it as one, with their trailing space, or "".
    unit: str  # The word after the time, such as "uhr" or "pm", or "".
    has_minutes: bool


def _spell_english(time: _Time) -> str:
    words = [spell_integer(time.hour, "en")]
    if time.minute:
        words += ["oh" if time.minute < 10 else "", spell_integer(time.minute, "en")]
    elif not time.unit and not 1 <= time.hour <= 12:
        words.append("hundred")
    return " ".join([*words, time.unit])


def _spell_german(time: _Time) -> str:
    return f"{time.cue}{spell_integer(time.hour, 'de', 'cardinal-masculine')} uhr {_spell_minute(time, 'de')}"


def _spell_french(time: _Time) -> str:
    noun = time.unit if time.unit.startswith("heure") else "heure" if time.hour < 2 else "heures"
    minute = _spell_feminine(time.minute, "fr") if time.minute else ""
    return f"{time.cue}{_spell_feminine(time.hour, 'fr')} {noun} {minute}"


def _spell_spanish(time: _Time) -> str:
    minute = _spell_minute(time, "es", "y" if time.minute < 10 else "")
    noun = _expand_hour_unit(time, "es") if time.unit else ""
    return f"{time.cue}{_spell_feminine(time.hour, 'es')} {minute} {noun}"


def _spell_italian(time: _Time) -> str:
    hour = "una" if time.hour == 1 else spell_integer(time.hour, "it")
    return f"{time.cue}{hour} {_spell_minute(time, 'it', 'e')}"


def _spell_portuguese(time: _Time) -> str:
    has_noun = time.unit.startswith("hora") or (not time.minute and (time.unit or time.has_minutes))
    noun = _expand_hour_unit(time, "pt") if has_noun else ""
    return f"{time.cue}{_spell_feminine(time.hour, 'pt')} {_spell_minute(time, 'pt', 'e')} {noun}"


# By preposition: the ending of the hour's ordinal, and the form of "godzina".
_POLISH_CASES = {
    **dict.fromkeys(("o", "po"), ("ej", "godzinie")),
    **dict.fromkeys(("od", "do", "około", "koło", "ok.", "z"), ("ej", "godziny")),
    **dict.fromkeys(("przed", "między", "pomiędzy"), ("ą", "godziną")),
    "na": ("ą", "godzinę"),
}


def _spell_polish(time: _Time) -> str:
    cue_words = time.cue.split()
    ending, noun = _POLISH_CASES.get(cue_words[0] if cue_words else "", ("a", "godzina"))
    hour = spell_polish_ordinal(time.hour, ending)
    return f"{re.sub(r'godz\b', noun, time.cue)} {hour} {_spell_minute(time, 'pl')}"


def _spell_romanian(time: _Time) -> str:
    return f"{time.cue}{spell_integer(time.hour, 'ro', 'cardinal-neuter')} {_spell_minute(time, 'ro', 'și')}"


def _spell_feminine(value: int, language: str) -> str:
    return spell_integer(value, language, "cardinal-feminine")


def _spell_minute(time: _Time, language: str, conjunction: str = "") -> str:
    return f"{conjunction} {spell_integer(time.minute, language)}" if time.minute else ""


def _expand_hour_unit(time: _Time, language: str) -> str:
    if time.unit.startswith("hora"):
        return time.unit
    return "hora" if get_plural_category(language, time.hour) == "one" else "horas"


@dataclass(frozen=True)
class _ClockConvention:
    spell_time: Callable[[_Time], str]
    cues: str = "(?!)"  # A pattern for the words after which `8.30` is a time.
    units: str = "(?!)"  # A pattern for the words before which `8.30` or `8` is a time.
    hour_cues: str = "(?!)"  # A pattern for the cues after which `8` is a time too.


_POLISH_PREPOSITIONS = "|".join(map(re.escape, _POLISH_CASES))
_POLISH_HOUR = r"godz\.?|godzin(?:a|ie|y|ą|ę)"
_CONVENTIONS = {
    "en": _ClockConvention(_spell_english, units=r"[ap]\.?\s?m|o'clock"),
    "de": _ClockConvention(_spell_german, "um|gegen", r"uhr|(?<=[.:][0-9]{2})h|(?<=[.:][0-9]{2}\s)h"),
    "fr": _ClockConvention(_spell_french, "à|vers", "heures?|h"),
    "es": _ClockConvention(_spell_spanish, "las?", "horas?|hr?s?", "las?"),
    "it": _ClockConvention(_spell_italian, "(?:d?al|del|sul)?le|ore", hour_cues="ore"),
    "pt": _ClockConvention(_spell_portuguese, "às?|d?as", "horas?|hr?s?", "às?|d?as"),
    "pl": _ClockConvention(
        _spell_polish,
        rf"(?:(?:{_POLISH_PREPOSITIONS})\s+)?(?:{_POLISH_HOUR})|{_POLISH_PREPOSITIONS}",
        hour_cues=_POLISH_HOUR,
    ),
    "ro": _ClockConvention(_spell_romanian, "ora|orei|orele", hour_cues="ora|orei|orele"),
}


def spell_clock_times(text: str, language: str) -> str:
    """Replace each time of day in `text` by its words."""
    convention = _CONVENTIONS[language]

    def replace_time(match: re.Match[str]) -> str:
        cue, unit, separator = match["cue"] or "", match["unit"] or "", match["separator"]
        if separator == ".":
            is_time = cue or unit or match["range"] is not None
        else:
            is_time = separator or unit or (cue and re.search(convention.hour_cues, cue))
        if not is_time:
            return match[0]
        time = _Time(int(match["hour"]), int(match["minute"] or 0), cue, unit, bool(separator))
        # A trailing space would turn the hyphen of "10:00-11" into a minus sign.
        return convention.spell_time(time).strip()

    return _compile_time_pattern(language).sub(replace_time, text)


@cache
def _compile_time_pattern(language: str) -> re.Pattern[str]:
    convention = _CONVENTIONS[language]
    # In English, "2h30" is a duration.
    letter_separator = "(?!)" if language == "en" else r"h|\sh\s"
    return re.compile(
        rf"""(?P<cue>\b(?:{convention.cues})(?:\s+|(?<=\.)))?
        (?<![\w€$£])(?<![0-9][.,:])(?P<hour>[01]?[0-9]|2[0-4])
        (?:(?P<separator>[:.]|{letter_separator})(?P<minute>[0-5][0-9])(?::00|(?<=h[0-9]{{2}})min)?)?
        (?![.,:][0-9]|\s000|\s?(?:[%€$£°]|(?:zł|min|minutes?|minuten)\b))
        (?:\s?(?P<unit>{convention.units}))?(?!\w)
        (?P<range>(?=\s?(?:[-–]|bis|und|to|and)\s?[0-9]{{1,2}}(?:\.[0-9]{{2}})?\s?(?:{convention.units})\b))?""",
        re.VERBOSE,
    )
