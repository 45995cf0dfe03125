"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), without pruning."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from fl_app.errors import UserError
from fl_app.lm import ngrams
from fl_app.lm.ngrams import MARKERS, MAX_ORDER, NgramModel, NgramTable, to_log10

MAX_WORDS = 100_000_000  # Counting takes up to 90 bytes per word.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # For n-grams with a count of 1, 2, and 3 or more.
_START_ID, _END_ID = MARKERS.index(ngrams.START), MARKERS.index(ngrams.END)


class EstimatedModel(NamedTuple):
    """A model and the size of its text."""

    model: NgramModel
    sentence_count: int
    word_count: int
    fallback_orders: list[int]  # Orders for which the text is too small or repetitive to estimate discounts.


class _NgramCounts(NamedTuple):
    keys: np.ndarray
    counts: np.ndarray
    suffix_rows: np.ndarray  # The row of each n-gram's last n - 1 words in the next lower order.


def estimate_model(sentences: Iterable[str], order: int) -> EstimatedModel:
    """Estimate from normalised, non-empty `sentences`. Orders longer than every sentence are omitted."""
    if not 1 <= order <= MAX_ORDER:
        raise UserError(f"--order: expected 1 to {MAX_ORDER}, found {order}.")
    words, tokens = _tokenize(sentences)
    order_counts = list(_count_ngrams(tokens, len(words), order))
    for lower, higher in pairwise(order_counts):
        # Lower orders use continuation counts. An n-gram that starts with <s> has none, and keeps its count.
        continuation_counts = np.bincount(higher.suffix_rows, minlength=len(lower.keys))
        np.copyto(lower.counts, continuation_counts, where=continuation_counts > 0)
    tables: list[NgramTable] = []
    fallback_orders = []
    probs = np.array([1 / (len(words) - 1)])  # Order 0 is uniform over all words except <s>.
    for keys, counts, suffix_rows in order_counts:
        if not (discounts := _estimate_discounts(counts)):
            fallback_orders.append(len(tables) + 1)
        row_discounts = np.array([0, *(discounts or FALLBACK_DISCOUNTS)])[counts.clip(max=3)]
        contexts = ngrams.get_context_rows(keys)
        totals, discount_totals = (np.bincount(contexts, x, len(probs)) for x in (counts, row_discounts))
        backoffs = np.divide(discount_totals, totals, out=np.ones(len(probs)), where=totals > 0)
        probs = (counts - row_discounts) / totals[contexts] + backoffs[contexts] * probs[suffix_rows]
        if tables:
            tables[-1].log10_backoffs[:] = to_log10(backoffs)
        else:
            probs[_START_ID] = 0
        tables.append(NgramTable(keys, to_log10(probs), np.zeros(len(probs), np.float32)))
    sentence_count = int(np.count_nonzero(tokens == _END_ID))
    word_count = len(tokens) - 2 * sentence_count
    return EstimatedModel(NgramModel(words, tables), sentence_count, word_count, fallback_orders)


def _tokenize(sentences: Iterable[str]) -> tuple[list[str], np.ndarray]:
    ids = defaultdict(count(len(MARKERS)).__next__, zip(MARKERS, count()))
    tokens, word_count = array("i"), 0
    for words in map(str.split, sentences):
        tokens.extend([_START_ID, *map(ids.__getitem__, words), _END_ID])
        if (word_count := word_count + len(words)) > MAX_WORDS:
            raise UserError(f"Expected at most {MAX_WORDS:,} words of text, found more. Use a subset.")
    return list(ids), np.frombuffer(tokens, np.int32)


def _count_ngrams(tokens: np.ndarray, vocabulary_size: int, order: int) -> Iterator[_NgramCounts]:
    counts = np.bincount(tokens, minlength=vocabulary_size)
    counts[_START_ID] = 0  # It is never predicted.
    yield _NgramCounts(np.arange(vocabulary_size), counts, np.zeros(vocabulary_size, np.int32))
    rows = tokens  # At each index, the row of the n-gram that ends there, or -1 if none does.
    for _ in range(order - 1):
        valid = (rows[:-1] >= 0) & (tokens[1:] != _START_ID)
        if not valid.any():
            return
        keys, inverse, counts = np.unique(
            ngrams.pack_keys(rows[:-1][valid], tokens[1:][valid]), return_inverse=True, return_counts=True
        )
        suffix_rows = np.empty(len(keys), np.int32)
        suffix_rows[inverse] = rows[1:][valid]
        rows = np.full(len(tokens), -1, np.int32)
        rows[1:][valid] = inverse
        del inverse
        yield _NgramCounts(keys, counts, suffix_rows)


def _estimate_discounts(counts: np.ndarray) -> tuple[float, ...] | None:
    histogram = np.bincount(counts.clip(max=5), minlength=6)
    if not histogram[1:4].all():
        return None
    scale = histogram[1] / (histogram[1] + 2 * histogram[2])
    discounts = tuple(k - (k + 1) * scale * histogram[k + 1] / histogram[k] for k in (1, 2, 3))
    return discounts if min(discounts) > 0 else None
