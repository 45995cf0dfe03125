"""Finds a long number, such as a phone number, however its digits are grouped or read out."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby

from fl_app.search.phrase_index import Match, Token
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from fl_app.text.keyword_tokens import split_tokens
from fl_app.text.normalise import normalise

_PHONE_NUMBER = re.compile(r"[+(]*[0-9][-–0-9\s()./]*")
_MIN_DIGIT_COUNT = 7
# The length of a country code varies, so an international number is identified by its last digits.
_NATIONAL_DIGIT_COUNT = 9
_MAX_GROUP_VALUE, _MAX_GROUP_TOKENS = 999, 6
_DIGIT_SYNONYMS = {"en": {"oh": "0", "o": "0"}, "de": {"zwo": "2"}, "pt": {"meia": "6"}}


class PhoneNumberMatcher:
    """Matches anywhere in a run of digits, so that a trunk prefix or country code may differ."""

    def __init__(self, keywords: Sequence[str]) -> None:
        self._keyword_indices: dict[str, list[int]] = defaultdict(list)
        for index, keyword in enumerate(keywords):
            digits = re.sub("[^0-9]", "", keyword).lstrip("0") if _PHONE_NUMBER.fullmatch(keyword) else ""
            # A round amount is a substring of every larger one.
            if len(digits) >= _MIN_DIGIT_COUNT and not digits.endswith("00000"):
                is_international = keyword.lstrip("(").startswith(("+", "00"))
                key = digits[-_NATIONAL_DIGIT_COUNT:] if is_international else digits
                self._keyword_indices[key].append(index)
        self._lengths = sorted(set(map(len, self._keyword_indices)))

    def find_matches(self, tokens: Sequence[Token]) -> Iterator[Match]:
        """Yield the matches in `tokens`, whose number words must already be digits."""
        for is_number, group in groupby(tokens, lambda token: token.text.isdigit()):
            if not is_number:
                continue
            run = list(group)
            digits = "".join(token.text for token in run)
            token_stops = list(accumulate(len(token.text) for token in run))
            for length in self._lengths:
                for offset in range(len(digits) - length + 1):
                    for keyword_index in self._keyword_indices.get(digits[offset : offset + length], ()):
                        first = run[bisect_right(token_stops, offset)]
                        last = run[bisect_right(token_stops, offset + length - 1)]
                        yield Match(first.start, last.stop, keyword_index, "spelling")


def replace_number_words(tokens: Sequence[Token], language: str) -> list[Token]:
    """Replace each longest reading of 0 to 999 by its digits: "oh six twenty one" gives 0, 6, 21."""
    digits_by_reading, first_texts = _build_reading_table(language)
    result, index = [], 0
    while index < len(tokens):
        token, length = tokens[index], 1
        if token.text in first_texts:
            texts = tuple(following.text for following in tokens[index : index + _MAX_GROUP_TOKENS])
            length = next((size for size in range(len(texts), 1, -1) if texts[:size] in digits_by_reading), 1)
            text = digits_by_reading.get(texts[:length], token.text)
            token = Token(text, token.start, tokens[index + length - 1].stop)
        result.append(token)
        index += length
    return result


@cache
def _build_reading_table(language: str) -> tuple[dict[tuple[str, ...], str], set[str]]:
    """Return the digits of each reading, and the set of tokens that start a reading."""
    groups = map(str, range(_MAX_GROUP_VALUE + 1)) if language in CHARACTERS_BY_LANGUAGE else ()
    table = {split_tokens(normalise(digits, language)): digits for digits in groups}
    table |= {(word,): digit for word, digit in _DIGIT_SYNONYMS.get(language, {}).items()}
    return table, {reading[0] for reading in table}
