"""Cardinals, decimals, percentages, money, scale words such as "million", and ordinals with a suffix."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

from unicode_rbnf.plural_rules import get_plural_category

from fl_app.text.numbers.cldr import spell_integer
from fl_app.text.numbers.conventions import Noun, get_convention

# A longer run is an account or telephone number, which people read digit by digit.
MAX_PLAIN_DIGITS = 9

_VERSION_1_ENGLISH_LARGE_SUM = re.compile(r"([€$£])([0-9][0-9.,]*\s+(?:thousand|[mb]illion|trillion))\b")
_DASH_FOR_ZERO_CENTS = re.compile(r"(?<=[0-9])[.,][-–—]{1,2}(?![-–—]*\s?[0-9])")
_SIGN_AS_DECIMAL_MARK = re.compile(r"(?<=[0-9])([€$£])([0-9]{2})(?![\w€$£]|[.,][0-9])")
_OMITTED_ZERO = re.compile(r"(?<=[€$£])(?=\.[0-9])")
_ENGLISH_MONEY_RANGE = re.compile(r"([€$£])([0-9][0-9.,]*+)[-–](?=[0-9])")
_ENGLISH_SUBUNIT = re.compile(r"(?<![\w.,:€$£])([1-9][0-9]?)(p|\s?¢)(?!\w|\.\s?m\b)")


def spell_quantities(text: str, language: str, version: int) -> str:
    """Replace every ASCII digit that remains in `text`."""
    speller = _get_speller(language, version)
    convention = speller.convention
    if version > 1:
        text = _DASH_FOR_ZERO_CENTS.sub("", text)
        text = _SIGN_AS_DECIMAL_MARK.sub(rf"{convention.decimal_mark}\2\1", text)
        if language == "en":
            text = _ENGLISH_MONEY_RANGE.sub(r" \2 to \1", _OMITTED_ZERO.sub("0", text))
            text = _ENGLISH_SUBUNIT.sub(
                lambda match: f"{'£' if match[2] == 'p' else '$'}0.{match[1]:0>2}", text
            )
    elif language == "en":
        text = _VERSION_1_ENGLISH_LARGE_SUM.sub(
            lambda match: f" {match[2]} {convention.currencies[match[1]].get_form('other')}", text
        )
    return speller.pattern.sub(speller.spell_match, text)


@dataclass(frozen=True)
class _Number:
    digits: str  # The integer part, without group marks.
    value: int | None  # None when `digits` is empty or is too long to be a quantity.
    fraction: str = ""


class _QuantitySpeller:
    def __init__(self, language: str, version: int) -> None:
        self.language, self.version = language, version
        self.convention = get_convention(language, version)
        self.pattern = self._compile_pattern()

    def _compile_pattern(self) -> re.Pattern[str]:
        convention = self.convention
        group, point = f"[{convention.group_marks}\u00a0\u2009\u202f]", re.escape(convention.decimal_mark)
        prefixes = currencies = _join_alternatives(convention.currencies)
        currency_words = "(?!)"
        if self.version > 1:
            # A currency name never precedes its number, and a code does not start inside a word.
            signs = [key for key, noun in convention.currencies.items() if not _is_form(key, noun)]
            prefixes = rf"(?:(?<!\w)|(?=[€$£]))(?:{_join_alternatives(signs, word_end='')})"
            currency_words = _join_alternatives(filter(str.isalpha, convention.currencies))
        partitive = rf"\s(?:{convention.partitive}\s|d')" if convention.partitive else "(?!)"
        scales = _join_alternatives(convention.scales)
        money_scales = _join_alternatives(convention.money_scales, word_end="")
        scale_gap = rf"{partitive}|\s?" if self.language == "ro" else r"\s?"
        # The look-arounds keep lists, dates and addresses (1,2,3 or 10.100.200.1) from matching as a number.
        return re.compile(
            rf"""(?P<minus>(?<![^\s(])(?<![0-9]\s)[-−])?
            (?:(?P<before>{prefixes})\s?)?
            (?P<single>(?<![0-9]{point}))?
            (?P<whole>(?<![0-9][.,])[1-9][0-9]{{0,2}}
                    (?:(?:{group}[0-9]{{3}}|[ ]000)(?![0-9])){{1,4}}+(?!(?!{point})[.,][0-9])
                |[0-9]++|(?<!\S)(?=\.[0-9])(?={point}))
            (?:(?P<suffix>{_join_alternatives(convention.ordinals, word_end="")})(?!\w)
                |(?:(?(single){point}(?P<fraction>[0-9]++)(?!{point}[0-9])))?
                 (?:(?:{scale_gap})(?P<scale>{scales}
                    |(?:{money_scales})(?(before)(?![\w'])|(?=\.?(?:{partitive}|\s?)(?:{currencies})))))?
                 (?:(?(scale)\.?)(?:(?P<partitive>{partitive})|\s?)
                    (?P<after>(?(before)(?:{currency_words})(?!\s?[0-9])|(?:%|(?:{currencies})(?![0-9])))))?)""",
            re.VERBOSE,
        )

    def spell_match(self, match: re.Match[str]) -> str:
        # An elided article stays attached, as in the Italian l'8.
        gap = "" if match.string[match.start() - 1 : match.start()] == "'" else " "
        digits = re.sub("[^0-9]", "", match["whole"])
        is_quantity = digits != match["whole"] or 0 < len(digits) <= MAX_PLAIN_DIGITS
        number = _Number(digits, int(digits) if is_quantity else None, match["fraction"] or "")
        if match["suffix"] and number.value:
            return f"{gap}{self._spell_integer(number.value, self.convention.ordinals[match['suffix']])} "
        minus = f"{self.convention.minus} " if match["minus"] else ""
        return f"{gap}{minus}{self._spell_quantity(number, match)} "

    def _spell_quantity(self, number: _Number, match: re.Match[str]) -> str:
        # "$5 dollars" names its currency twice, and is read with it once.
        sign, written_scale = match["after"] or match["before"], match["scale"]
        currency = self.convention.currencies.get(sign)
        scale = self.convention.scales.get(written_scale) or self.convention.money_scales.get(written_scale)
        # Thousands join the number, as in "fünftausend". Polish keeps the word, whose case may differ.
        if scale and scale.exponent == 3 and not number.fraction and self.language != "pl":
            digits = number.digits + "000"
            if len(digits) <= MAX_PLAIN_DIGITS:
                number, scale = _Number(digits, int(digits)), None
        if scale:
            words = self._spell_count(number, scale, written_scale)
            number = _Number("", 10**scale.exponent)
        elif currency and currency.subunit and len(number.fraction) == 2:
            return self._spell_money_with_cents(number, currency, currency.subunit)
        elif currency:
            words = self._spell_number(number, None if number.fraction else currency.gender)
        else:
            is_attributive = self.language == "de" and sign and not number.fraction
            words = self._spell_number(number, "masculine" if is_attributive else None)
        if currency:
            return f"{words} {self._inflect_noun(currency, number, sign, bool(match['partitive']))}"
        return f"{words} {match['partitive'] or ''} {self.convention.percent}" if sign else words

    def _spell_money_with_cents(self, number: _Number, currency: Noun, subunit: Noun) -> str:
        cent_count = int(number.fraction)
        cents = self._spell_count(_Number(str(cent_count), cent_count), subunit)
        if self.version > 1 and cent_count and not number.digits.strip("0"):
            return cents
        words = self._spell_count(_Number(number.digits, number.value), currency)
        if cent_count:
            cents_format = self.convention.cents_format
            words += " " + cents_format.format(number=self._spell_integer(cent_count), number_and_noun=cents)
        return words

    def _spell_count(self, number: _Number, noun: Noun, written: str = "") -> str:
        words = self._spell_number(number, None if number.fraction else noun.gender)
        return f"{words} {self._inflect_noun(noun, number, written)}"

    def _spell_number(self, number: _Number, gender: str | None) -> str:
        """`gender` is that of the noun that follows, or None for the counting form."""
        if number.value is None or number.digits.startswith("0"):
            words = [self._spell_integer(int(digit)) for digit in number.digits]
        elif not gender or self.language == "en":
            words = [self._spell_integer(number.value)]
        elif self.language == "ro" and number.value == 1 and (gender == "feminine" or self.version > 1):
            # CLDR has only "unu" and "una", which cannot precede a noun.
            words = ["o" if gender == "feminine" else "un"]
        else:
            words = [self._spell_integer(number.value, f"cardinal-{gender}")]
        if number.fraction:
            words += [self.convention.point, *(self._spell_integer(int(digit)) for digit in number.fraction)]
        return " ".join(words)

    def _inflect_noun(self, noun: Noun, number: _Number, written: str, has_partitive: bool = False) -> str:
        """Return the form of `noun` after `number`, with the partitive where the language requires one."""
        value = number.value or 0
        if self.version == 1 and (number.fraction or not value):
            return noun.get_form("many")
        # The plural category depends on whether there is a fraction, not on its digits.
        category = get_plural_category(self.language, value + Decimal("0.5") if number.fraction else value)
        form = written if _is_form(written, noun) else noun.get_form(category)
        if self.language == "ro":
            return f"de {form}" if has_partitive or category == "other" else form
        is_whole_millions = value and value % 10**6 == 0 and not number.fraction and not noun.exponent
        if self.convention.partitive and (has_partitive or is_whole_millions):
            is_elided = self.language == "fr" and form.startswith("e")
            return f"d'{form}" if is_elided else f"{self.convention.partitive} {form}"
        return form

    def _spell_integer(self, value: int, ruleset: str = "numbering") -> str:
        return spell_integer(value, self.language, ruleset, self.version > 1)


_get_speller = cache(_QuantitySpeller)


def _is_form(written: str, noun: Noun) -> bool:
    return written in noun.forms.split("/")


def _join_alternatives(keys: Iterable[str], word_end: str = r"\b") -> str:
    """Return a pattern for the longest of `keys`; `word_end` follows each key that ends in a letter."""
    ordered = sorted(keys, key=len, reverse=True)
    return "|".join(re.escape(key) + (word_end if key[-1].isalpha() else "") for key in ordered) or "(?!)"
