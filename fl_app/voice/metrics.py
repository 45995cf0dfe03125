"""Discrimination and calibration metrics of likelihood ratios, and their empirical bounds."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import xlogy

BOOTSTRAP_DRAW_COUNT = 1000
_BOUND_STEP = 0.01


class RankedTrials:
    """Sorts trials once, so that their metrics can be computed for many weightings."""

    def __init__(self, log10_lrs: np.ndarray, is_same: np.ndarray) -> None:
        self.levels, ranks = np.unique(log10_lrs, return_inverse=True)
        self._bins = ranks + len(self.levels) * ~is_same
        self._costs = np.logaddexp(0, np.outer([-1, 1], self.levels * np.log(10))) / np.log(2)

    def compute_fractions(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return two rows: the fraction of same-speaker trials at each of `levels`, and of the others."""
        counts = np.bincount(self._bins, weights, 2 * len(self.levels)).reshape(2, -1)
        return counts / counts.sum(1, keepdims=True)

    def compute_metrics(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the EER, the Cllr and the minimum Cllr."""
        fractions = self.compute_fractions(weights)
        same, different = occupied = fractions[:, fractions.any(0)]
        misses, false_alarms = compute_error_rates(occupied)
        # The EER is where the rates cross. The ROC's convex hull would read lower, most of all on few trials.
        eer = round(float(np.interp(0, misses - false_alarms, misses)), 12)
        posteriors = isotonic_regression(same / (same + different), weights=same + different).x
        min_cllr = abs(xlogy(same, posteriors) + xlogy(different, 1 - posteriors)).sum() / np.log(4)
        return np.array([eer, (fractions * self._costs).sum() / 2, min_cllr])


def compute_error_rates(fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the miss and false alarm rates for a threshold below each level, and one above the last."""
    misses, rejections = np.hstack([np.zeros((2, 1)), fractions.cumsum(1)])
    return misses, np.maximum(1 - rejections, 0)


def generate_bootstrap_weights(known: np.ndarray, questioned: np.ndarray) -> Iterator[np.ndarray]:
    """Yield seeded trial weights, each as if the speakers had been resampled with replacement."""
    speakers, (first, second) = np.unique([known, questioned], return_inverse=True)
    is_same, rng, count = first == second, np.random.default_rng(0), len(speakers)
    for draw_counts in rng.multinomial(count, np.full(count, 1 / count), BOOTSTRAP_DRAW_COUNT):
        weights = draw_counts[first] * np.where(is_same, 1.0, draw_counts[second])
        if weights[is_same].any() and weights[~is_same].any():
            yield weights


def compute_lr_bounds(
    log10_lrs: np.ndarray, is_same: np.ndarray, speaker_count: int, pair_count: int
) -> tuple[float, float]:
    """Return the empirical lower and upper bound (ELUB) of a log10 ratio.

    Within them, acting on the ratio costs less than ignoring it, even with one more misleading result of each
    kind. Clips of one speaker, or of one pair, are not independent, so together they count as one result.
    """
    same, different = np.sort(log10_lrs[is_same]), np.sort(log10_lrs[~is_same])

    def find_bound(sign: int, max_magnitude: float) -> float:
        thresholds = sign * np.arange(0, max(max_magnitude, 0) + _BOUND_STEP / 2, _BOUND_STEP)
        misses = np.searchsorted(same, thresholds, "right") / len(same)
        false_alarms = 1 - np.searchsorted(different, thresholds, "right") / len(different)
        odds = 10**thresholds
        cost = (misses * speaker_count + 1) / (speaker_count + 1)
        cost += odds * (false_alarms * pair_count + 1) / (pair_count + 1)
        useful = thresholds[np.logical_and.accumulate(cost <= np.minimum(odds, 1))]
        return round(float(useful[-1]), 2) + 0.0 if len(useful) else 0.0

    return find_bound(-1, min(-log10_lrs.min(), 9)), find_bound(1, min(log10_lrs.max(), 9))
