"""Stop words, and identification of the language of a text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

import yaml

from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

# Text is clearly in another language if that language's exclusive words reach all of these minimums.
_MIN_DISTINCT_WORDS = 6
_MIN_WORD_FRACTION = 0.08
_MIN_RATIO_TO_EXPECTED = 4


@cache
def get_stop_words(language: str, kind: Literal["grammar", "dates"] = "grammar") -> frozenset[str]:
    """Return the function words or date words of `language`. An unsupported language has none."""
    return frozenset(_load_stop_words()[language][kind].split() if language in CHARACTERS_BY_LANGUAGE else ())


def detect_language(words: Iterable[str], candidates: Sequence[str] = tuple(CHARACTERS_BY_LANGUAGE)) -> str:
    """Return the most likely language of the lower-case `words`. Ties go to the earlier candidate."""
    counts = Counter(words)

    def compute_score(language: str) -> int:
        # The cap keeps one frequent word, such as "no" in a list of commands, from deciding the result.
        return sum(min(counts[word], 3) for word in _select_typical_words(counts, language))

    return max(candidates, key=compute_score)


def find_other_language(words: Sequence[str], expected: str) -> str | None:
    """Return the language of the lower-case `words` if it is clearly not `expected`, and otherwise None.

    Digits, spelled letters, names and mixed text give None, as does an unsupported `expected`.
    """
    if expected not in CHARACTERS_BY_LANGUAGE or (detected := detect_language(words)) == expected:
        return None
    counts = Counter(words)
    detected_words, expected_words = (_select_typical_words(counts, code) for code in (detected, expected))
    detected_count = sum(counts[word] for word in detected_words - expected_words)
    expected_count = sum(counts[word] for word in expected_words - detected_words)
    min_count = max(_MIN_WORD_FRACTION * len(words), _MIN_RATIO_TO_EXPECTED * expected_count)
    is_clear = len(detected_words - expected_words) >= _MIN_DISTINCT_WORDS and detected_count >= min_count
    return detected if is_clear else None


def _select_typical_words(words: Iterable[str], language: str) -> set[str]:
    """Return the stop words of `language` among `words`, and the words with its accented letters."""
    stop_words, characters = get_stop_words(language), set(CHARACTERS_BY_LANGUAGE[language])
    return {
        word
        for word in words
        if (word in stop_words and len(word) > 1) or (not word.isascii() and characters.issuperset(word))
    }


@cache
def _load_stop_words() -> dict[str, dict[str, str]]:
    return yaml.safe_load(Path(__file__).with_name("stop_words.yaml").read_bytes())
