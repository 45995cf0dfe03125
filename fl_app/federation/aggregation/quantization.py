"""Encodes updates as integers modulo 2**8 or 2**16, which can be masked, or as plain fp32."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fl_app.federation.aggregation.flat_weights import FP32, FlatWeights

MAX_SITES_IN_8_BITS = 10
_FRACTION_BITS = 16


def get_ring_dtype(site_count: int) -> np.dtype:
    """Return the integer type. Each site adds rounding noise, so a larger cohort needs more bits."""
    return np.dtype("i1" if site_count <= MAX_SITES_IN_8_BITS else "<i2")


def compute_coarse_bound(update: np.ndarray) -> float:
    """Return the maximum absolute value, rounded up to one of four values per octave to limit leakage."""
    largest = float(np.maximum(update.max(initial=0), -update.min(initial=0)))
    if not math.isfinite(largest):
        return math.inf
    mantissa, exponent = math.frexp(largest)
    return math.ldexp(math.ceil(mantissa * 8) / 8, exponent)


@dataclass(frozen=True)
class Quantizer:
    """The type of a round's encoded values, and the value of one unit in each tensor."""

    dtype: np.dtype
    scales: Sequence[float]

    def encode_chunk(
        self, update: FlatWeights, chunk: slice, weight: float, seed: Sequence[int]
    ) -> np.ndarray:
        """Return `chunk` of `update` times `weight`. `seed` determines the stochastic rounding."""
        values = np.zeros(chunk.stop - chunk.start, self.dtype)
        generator = np.random.SFC64([*seed, chunk.start])
        for index, block, block_range in update.iter_blocks(chunk):
            if not (scale := self.scales[index]):
                continue
            if self.dtype == FP32:
                values[block_range] = block * np.float32(weight / scale)
                continue
            # Stochastic rounding: adding a random fraction before the floor is unbiased and stateless.
            fixed_point = (block * np.float32(weight / scale * 2**_FRACTION_BITS)).astype(np.int32)
            fixed_point += generator.random_raw(len(block) // 4 + 1).view(np.uint16)[: len(block)]
            fixed_point >>= _FRACTION_BITS
            values[block_range] = fixed_point
        return values

    def apply_sum(self, weights: FlatWeights, chunk: slice, total: np.ndarray) -> None:
        """Add the decoded `total` to `chunk`. A separate multiply and add round identically on every CPU."""
        with np.errstate(all="ignore"):
            for index, block, block_range in weights.iter_mutable_blocks(chunk):
                delta = total[block_range].astype(np.float32)
                delta *= np.float32(self.scales[index])
                block += delta
