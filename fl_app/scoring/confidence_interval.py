"""Bootstrap confidence intervals for error rates."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

_MAX_BATCH_VALUES = 1 << 20


def compute_ratio_interval(
    errors: Sequence[int], words: Sequence[int], draws: int = 10_000, level: float = 0.95
) -> tuple[float, float] | None:
    """Return Student's interval of sum(errors) / sum(words), or None unless two units have words.

    The standard error comes from `draws` resamples of the units, with a fixed seed.
    """
    if np.count_nonzero(words) < 2:
        return None
    # Units with equal counts are interchangeable, so a resample is a multinomial over the distinct pairs.
    pairs, frequencies = np.unique(np.column_stack([errors, words]), axis=0, return_counts=True)
    unit_count, word_count = len(words), sum(words)
    ratio = sum(errors) / word_count
    # A large unit biases the ratio towards its own, so these are leave-one-out residuals.
    residuals = (pairs[:, 0] - ratio * pairs[:, 1]) / (1 - pairs[:, 1] / word_count)
    rng, batch_size = np.random.default_rng(0), max(1, _MAX_BATCH_VALUES // len(pairs))
    sums = [
        rng.multinomial(unit_count, frequencies / unit_count, min(batch_size, draws - start)) @ residuals
        for start in range(0, draws, batch_size)
    ]
    standard_error = np.concatenate(sums).std() / word_count * np.sqrt((unit_count - 1) / unit_count)
    # A percentile interval would be too narrow for few units, especially if their sizes differ.
    effective_count = word_count**2 / sum(count**2 for count in words)
    half_width = standard_error * stdtrit(max(effective_count - 1, 1), (1 + level) / 2)
    # The rule of three: an error that does not occur in n words may still have a rate of up to 3 / n.
    half_width = float(max(half_width, -np.log(1 - level) / word_count))
    return ratio - half_width, ratio + half_width
