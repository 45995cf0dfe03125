"""Reads ARPA files, tolerating the variations of toolkits and editors. Arrow parses one block at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl_app.common.text_files import MAX_LINE_CHARS, open_text, read_head
from fl_app.errors import UserError
from fl_app.lm import ngrams
from fl_app.lm.ngrams import END, LOG10_ZERO, MARKERS, MAX_ORDER, START, NgramModel, NgramTable, pack_keys

_BLOCK_CHARS = 8_000_000
_MAX_COMMENT_LINES = 1000
_ROUNDING_LOG10 = 1e-3  # IRSTLM writes some probabilities a little above one.
_NUMBER = r"(?i)^(-inf(inity)?|[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$"
_ADVICE = "Get the file again, or make one with `fedasr lm build`."


@dataclass(frozen=True)
class _EntryBlock:
    """Non-empty lines of one n-gram section."""

    path: Path
    order: int
    lines: pa.Array
    line_numbers: np.ndarray

    def check(self, is_valid: np.ndarray, expected: str) -> None:
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise _build_error(self.path, self.line_numbers[row], expected, self.lines[row].as_py())

    def parse_columns(self) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """Return the words in row-major order, the log probabilities and the back-off weights."""
        split = pc.ascii_split_whitespace(self.lines)
        fields, offsets = split.values, split.offsets.to_numpy()
        starts, extra_counts = offsets[:-1], np.diff(offsets) - self.order - 1
        expected = f"a log probability, {self.order} word{'s' * (self.order > 1)} and an optional back-off"
        self.check((extra_counts == 0) | (extra_counts == 1), expected)
        probs = self._parse_floats(fields.take(starts), expected)
        backoffs = self._parse_floats(fields.take(np.where(extra_counts, offsets[1:] - 1, starts)), expected)
        self.check(probs <= _ROUNDING_LOG10, "a log probability of 0 or less")
        self.check(backoffs <= -LOG10_ZERO, "a back-off weight of at most 99")
        words = fields.take((starts[:, None] + np.arange(1, self.order + 1)).ravel())
        return words, probs.clip(LOG10_ZERO, 0), np.where(extra_counts, backoffs.clip(LOG10_ZERO), 0)

    def _parse_floats(self, texts: pa.Array, expected: str) -> np.ndarray:
        try:
            return pc.cast(texts, pa.float32()).to_numpy()
        except pa.ArrowInvalid:
            self.check(pc.match_substring_regex(texts, _NUMBER).to_numpy(zero_copy_only=False), expected)
            raise


def read_arpa(path: Path) -> NgramModel:
    """Read a model. The header's counts are ignored, because the `\\end\\` line proves completeness."""
    if path.is_fifo():
        raise UserError(f"{path}: expected a file, found a pipe. Give the .arpa or .arpa.gz file itself.")
    if read_head(path).startswith("mmap lm "):
        raise UserError(f"{path}: expected ARPA text, found a binary KenLM model. Give its .arpa file.")
    model = NgramModel([], [])
    with open_text(path) as file:
        for order, blocks in groupby(_iter_blocks(path, file), attrgetter("order")):
            if order > len(model.orders) + 1:
                raise UserError(f"{path}: expected {order - 1}-grams, found none. {_ADVICE}")
            if order == 1:
                model = _read_unigrams(blocks)
            else:
                model.orders.append(_read_ngrams(blocks, model))
    if not model.orders:
        raise UserError(f"{path}: expected words under \\1-grams:, found none. {_ADVICE}")
    return model


def _build_error(path: Path, number: int, expected: str, line: str) -> UserError:
    actual = line.expandtabs(1)[:80]
    return UserError(f"{path}, line {number}: expected {expected}, found `{actual}`. {_ADVICE}")


def _skip_comment(path: Path, file: IO[str]) -> int:
    for number in range(1, _MAX_COMMENT_LINES + 1):
        if file.readline(10_000).strip().lower() == "\\data\\":
            return number
    raise UserError(
        f"{path}: expected an ARPA language model, found no \\data\\ line near its start. "
        "To make one from text, use `fedasr lm build`."
    )


def _iter_blocks(path: Path, file: IO[str]) -> Iterator[_EntryBlock]:
    lines_read, order = _skip_comment(path, file), 0
    while block := file.read(_BLOCK_CHARS) + file.readline(MAX_LINE_CHARS):
        lines = pc.ascii_trim_whitespace(pc.split_pattern([block.removesuffix("\n")], "\n").values)
        non_empty = np.flatnonzero(pc.binary_length(lines).to_numpy())
        numbers, lines_read = non_empty + lines_read + 1, lines_read + len(lines)
        lines = lines.take(non_empty)
        headings = np.flatnonzero(pc.starts_with(lines, "\\").to_numpy(zero_copy_only=False))
        for heading, stop in pairwise([-1, *headings, len(lines)]):
            if heading >= 0:
                if (title := lines[heading].as_py().lower()) == "\\end\\":
                    return
                order, number = order + 1, int(numbers[heading])
                if not re.fullmatch(rf"\\{order}-grams\s*:?", title):
                    raise _build_error(path, number, f"\\{order}-grams: or \\end\\", title)
                if order > MAX_ORDER:
                    raise _build_error(path, number, f"n-grams of at most {MAX_ORDER} words", title)
            if order and stop > heading + 1:
                yield _EntryBlock(path, order, lines[heading + 1 : stop], numbers[heading + 1 : stop])
    raise UserError(f"{path}: expected \\end\\ after line {lines_read}, but the file is truncated. {_ADVICE}")


def _read_unigrams(blocks: Iterator[_EntryBlock]) -> NgramModel:
    texts, probs, backoffs = zip(*(block.parse_columns() for block in blocks), strict=True)
    words = pa.concat_arrays(texts).dictionary_encode()
    table = _build_table([words.indices.to_numpy()], probs, backoffs)
    names = words.dictionary.to_pylist()
    lower = np.array([name.lower() for name in names], object)
    missing = [marker for marker in MARKERS if marker not in lower]
    # A missing </s> gets the remaining probability mass.
    remainder = 1 - ngrams.from_log10(table.log10_probs[lower != START]).sum()
    missing_probs = ngrams.to_log10(np.array([max(remainder, 1e-7) if m == END else 0 for m in missing]))
    unigrams = NgramTable(
        np.arange(len(names) + len(missing)),
        np.append(table.log10_probs, missing_probs),
        np.append(table.log10_backoffs, np.zeros_like(missing_probs)),
    )
    return NgramModel(names + missing, [unigrams])


def _read_ngrams(blocks: Iterator[_EntryBlock], model: NgramModel) -> NgramTable:
    vocabulary = pa.array(model.words, pa.string())
    keys, probs, backoffs = [], [], []
    for block in blocks:
        words, block_probs, block_backoffs = block.parse_columns()
        ids = pc.index_in(words, vocabulary).fill_null(-1).to_numpy().reshape(-1, block.order)
        block.check((ids >= 0).all(axis=1), "only words that are among the 1-grams")
        rows = ids[:, 0]
        for order, table in enumerate(model.orders[1:], 2):
            prefix_keys = pack_keys(rows, ids[:, order - 1])
            rows = table.keys.searchsorted(prefix_keys).clip(max=len(table.keys) - 1)
            block.check(table.keys[rows] == prefix_keys, f"its first {order} words among the {order}-grams")
        keys.append(pack_keys(rows, ids[:, -1]))
        probs.append(block_probs)
        backoffs.append(block_backoffs)
    return _build_table(keys, probs, backoffs)


def _build_table(
    keys: Sequence[np.ndarray], probs: Sequence[np.ndarray], backoffs: Sequence[np.ndarray]
) -> NgramTable:
    """Sort the n-grams, and keep the first entry of a duplicate."""
    unique_keys, rows = np.unique(np.concatenate(keys), return_index=True)
    return NgramTable(unique_keys, np.concatenate(probs)[rows], np.concatenate(backoffs)[rows])
