"""Randomises the magnitudes of an update that takes only two values.

AdamW's first step moves every weight by plus or minus the learning rate, as do later steps on an unchanged
gradient. A sum of such updates has one level for each combination of signs, so with unequal aggregation
weights its reader could decode every site's update.
"""

import numpy as np

from fl_app.models.checkpoint import Tensors

_SAMPLE_COUNT = 1024
_TOLERANCE = 0.1  # Magnitudes this close to their median, relatively, count as equal.
_MAX_EQUAL_FRACTION = 0.4  # Normally distributed values give 0.09.
_DITHERING_STREAM = 3  # Distinct from the seed's streams for the schedule and the resample.


def dither_two_valued_tensors(update: Tensors, seed: int, schedule_index: int) -> None:
    """Multiply each value of a two-valued tensor of `update` by a secret factor in [0, 1), in place."""
    generator = np.random.default_rng([seed, schedule_index, _DITHERING_STREAM])
    for name in sorted(update):
        if _is_two_valued(update[name], generator):
            update[name] *= generator.random(update[name].shape, np.float32)


def _is_two_valued(tensor: np.ndarray, generator: np.random.Generator) -> bool:
    magnitudes = np.abs(tensor.take(generator.integers(tensor.size, size=_SAMPLE_COUNT)))
    if not len(magnitudes := magnitudes[magnitudes > 0]):
        return False
    median = np.median(magnitudes)
    return bool(np.mean(np.abs(magnitudes - median) <= _TOLERANCE * median) > _MAX_EQUAL_FRACTION)
