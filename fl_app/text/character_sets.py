"""The characters of each language, and the frame count that CTC needs for a transcript."""

import operator
import string
import unicodedata
from collections.abc import Container, Iterable, Sequence

from fl_app.text.languages import LANGUAGE_TABLE

# Version 1 had no apostrophe for the language `other`. A run keeps the version that it began with.
ALPHABET_VERSION = 2
CHARACTERS_BY_LANGUAGE = {
    code: "'" + string.ascii_lowercase + language.letters for code, language in LANGUAGE_TABLE.items()
}


def list_characters(languages: Iterable[str], letters: str = "", version: int = ALPHABET_VERSION) -> str:
    """Return the distinct characters of `languages`, followed by `letters` and the apostrophe."""
    characters = "".join(CHARACTERS_BY_LANGUAGE.get(code, "") for code in languages) + letters
    return "".join(dict.fromkeys(characters + "'" if version > 1 else characters))


def map_to_known_characters(normalised: str, known: Container[str]) -> list[str]:
    """Replace each character that is not in `known` by its base letter, as for "café" in English."""
    return [c if c in known else unicodedata.normalize("NFD", c)[0] for c in normalised]


def count_min_ctc_frames(labels: Sequence[object]) -> int:
    """Return one frame per label, plus one for the blank between each pair of equal labels."""
    return len(labels) + sum(map(operator.eq, labels, labels[1:]))
