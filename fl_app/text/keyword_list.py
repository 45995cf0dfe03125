"""Reads a keyword list, and tests whether a transcript contains one of its keywords."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fl_app.common.tables import unescape_formula
from fl_app.errors import UserError
from fl_app.text.keyword_sheets import is_keyword_title, read_keyword_cells
from fl_app.text.keyword_tokens import WILDCARD, compile_wildcard, split_pattern_tokens, split_tokens
from fl_app.text.normalise import normalise

MAX_KEYWORDS = 100_000
# A comma between digits is part of a number.
_SEPARATOR = re.compile(r"[;\t]|(?<!\d),|,(?!\d)")
_BULLET = re.compile(r"^\s*(?:\d{1,4}[.)]|[-*•])\s+")
_BRACKETS = re.compile(r"[\[\]{}<>]")


def read_keywords(path: str | Path, *, encoding: str | None = None, allow_empty: bool = False) -> list[str]:
    """Return the distinct words and phrases of a text file or workbook, as they are written.

    `encoding` is that of a text file that is not Unicode. A line that starts with # is a comment.
    """
    keywords: dict[tuple[str, ...], str] = {}
    for cells in read_keyword_cells(Path(path), encoding):
        for index, keyword in enumerate(_split_keywords(cells)):
            if index or not is_keyword_title(keyword):
                keywords.setdefault(split_pattern_tokens(keyword), keyword)
            if len(keywords) > MAX_KEYWORDS:
                raise UserError(f"{path}: expected at most {MAX_KEYWORDS:,} keywords, found more.")
    if not (keywords or allow_empty):
        raise UserError(f"{path}: expected keywords, one per line, found none.")
    return list(keywords.values())


def _split_keywords(cells: Iterable[str]) -> Iterator[str]:
    for line in (line for cell in cells for line in cell.split("\n")):
        if line.lstrip(' \t"').startswith("#") or line.strip().lower().startswith("sep="):
            continue
        for item in _SEPARATOR.split(_BULLET.sub("", line)):
            keyword = " ".join(unescape_formula(item.strip(' "')).split())
            if not normalise(keyword, None):  # The normaliser drops "[music]" as a noise tag.
                keyword = " ".join(_BRACKETS.sub(" ", keyword).split())
            if normalise(keyword, None):
                yield keyword


class KeywordFilter:
    """Tests transcripts in `language` for any of `keywords`, which may contain wildcards."""

    def __init__(self, keywords: Iterable[str], language: str | None) -> None:
        self._language = language
        self._phrases: set[tuple[str, ...]] = set()
        self._patterns = []
        for keyword in keywords:
            if WILDCARD in keyword:
                self._patterns.append([compile_wildcard(token) for token in split_pattern_tokens(keyword)])
            else:
                self._phrases |= {split_tokens(keyword), split_tokens(normalise(keyword, language))}
        self._lengths = set(map(len, self._phrases)) - {0}

    def matches(self, text: str) -> bool:
        """Match whole words in any case, both as written and with numbers spelt out."""
        token_sequences = {split_tokens(text), split_tokens(normalise(text, self._language))}
        return any(self._has_phrase(tokens) or self._has_pattern(tokens) for tokens in token_sequences)

    def _has_phrase(self, tokens: tuple[str, ...]) -> bool:
        return any(
            tokens[start : start + length] in self._phrases
            for length in self._lengths
            for start in range(len(tokens))
        )

    def _has_pattern(self, tokens: Sequence[str]) -> bool:
        return any(
            all(matcher(tokens[start + offset]) for offset, matcher in enumerate(pattern))
            for pattern in filter(None, self._patterns)
            for start in range(len(tokens) - len(pattern) + 1)
        )
