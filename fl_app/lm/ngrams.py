"""A back-off n-gram model stored as arrays, which scales to tens of millions of entries."""

from typing import NamedTuple

import numpy as np

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MARKERS = (UNKNOWN, START, END)
MAX_ORDER = 6  # The maximum that the decoder's KenLM is compiled for.
LOG10_ZERO = -99.0  # As ARPA files write it.


class NgramTable(NamedTuple):
    """The n-grams of one order, sorted by key. A unigram's key equals its row and its word id."""

    keys: np.ndarray
    log10_probs: np.ndarray
    log10_backoffs: np.ndarray


class NgramModel(NamedTuple):
    """A vocabulary, indexed by word id, and one table for each order from 1."""

    words: list[str]
    orders: list[NgramTable]

    def unpack_word_ids(self, order: int, keys: np.ndarray) -> list[np.ndarray]:
        """Return the word ids of the n-grams with `keys`, as one array per position."""
        if order == 1:
            return [keys]
        context_keys = self.orders[order - 2].keys[get_context_rows(keys)]
        return [*self.unpack_word_ids(order - 1, context_keys), get_last_word_ids(keys)]


def pack_keys(context_rows: np.ndarray, word_ids: np.ndarray) -> np.ndarray:
    """Combine the row of each n-gram's first n - 1 words in the next lower order with its last word's id."""
    return context_rows.astype(np.int64) << 32 | word_ids


def get_context_rows(keys: np.ndarray) -> np.ndarray:
    """Return the `context_rows` of `pack_keys`."""
    return keys >> 32


def get_last_word_ids(keys: np.ndarray) -> np.ndarray:
    """Return the `word_ids` of `pack_keys`."""
    return keys & 0xFFFFFFFF


def to_log10(values: np.ndarray) -> np.ndarray:
    """Return fp32 logarithms, with LOG10_ZERO as the minimum."""
    return np.log10(np.maximum(values, 10**LOG10_ZERO)).astype(np.float32)


def from_log10(logs: np.ndarray) -> np.ndarray:
    """Return the fp64 powers of 10."""
    return np.power(10.0, logs, dtype=np.float64)
