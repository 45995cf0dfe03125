"""Numbers in lower-case text, spelt as a speaker of the language reads them."""

from fl_app.text.numbers.clock_times import spell_clock_times
from fl_app.text.numbers.ordinals import spell_ordinals, spell_version_1_german_ordinals
from fl_app.text.numbers.quantities import spell_quantities
from fl_app.text.numbers.years import spell_years


def spell_numbers(text: str, language: str, version: int) -> str:
    """Replace every ASCII digit, with the signs and suffixes of its number, as normaliser `version` does."""
    if version > 1:
        text = spell_ordinals(spell_clock_times(text, language), language)
    elif language == "de":
        text = spell_version_1_german_ordinals(text)
    return spell_quantities(spell_years(text, language), language, version)
