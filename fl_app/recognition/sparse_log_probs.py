"""A compact form of the posteriors of a subword model. Axes: T frames, V tokens, K kept tokens."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from fl_app.models.alphabet import Alphabet
from fl_app.models.subword_alphabet import SubwordAlphabet

KEPT_TOKEN_COUNT = 32
FRAME_DTYPE = np.dtype(
    [
        ("token_ids", "<u2", KEPT_TOKEN_COUNT),
        ("log_probs", "<f2", KEPT_TOKEN_COUNT),
        ("other_log_prob", "<f2"),
    ]
)
"""The transcript cache stores this layout, so a change needs a new cache format."""


@dataclass(frozen=True)
class SparseLogProbs:
    """The most probable tokens of each frame. The other tokens share the remaining probability equally."""

    frames_T: np.ndarray  # Of FRAME_DTYPE.
    token_count: int

    def __len__(self) -> int:
        return len(self.frames_T)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """Return the dense (T, V) array. `np.asarray` calls this."""
        other_T1 = self.frames_T["other_log_prob"][:, None].astype(dtype or np.float32)
        log_probs_TV = other_T1.repeat(self.token_count, axis=1)
        np.put_along_axis(log_probs_TV, self.frames_T["token_ids"], self.frames_T["log_probs"], axis=1)
        return log_probs_TV


def compress_log_probs(alphabet: Alphabet, log_probs_TV: np.ndarray) -> np.ndarray | SparseLogProbs:
    """Return the sparse form for a subword alphabet if it is smaller, and otherwise `log_probs_TV`."""
    token_count = log_probs_TV.shape[1]
    if not isinstance(alphabet, SubwordAlphabet) or not FRAME_DTYPE.itemsize // 2 < token_count <= 1 << 16:
        return log_probs_TV
    log_probs_TV = log_probs_TV.astype(np.float32)
    frames_T = np.empty(len(log_probs_TV), FRAME_DTYPE)
    frames_T["token_ids"] = kept_TK = log_probs_TV.argpartition(-KEPT_TOKEN_COUNT)[:, -KEPT_TOKEN_COUNT:]
    frames_T["log_probs"] = np.take_along_axis(log_probs_TV, kept_TK, axis=1)
    np.put_along_axis(log_probs_TV, kept_TK, -np.inf, axis=1)
    with np.errstate(divide="ignore"):
        frames_T["other_log_prob"] = np.log(np.exp(log_probs_TV).sum(1) / (token_count - KEPT_TOKEN_COUNT))
    return SparseLogProbs(frames_T, token_count)
