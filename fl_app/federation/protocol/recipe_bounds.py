"""The ranges within which a node accepts a job's training settings.

Far outside them an update reveals its data more than it trains the model: with a tiny
`max_grad_norm`, for instance, AdamW's step is linear in the gradient.
"""

import math
from operator import attrgetter

from fl_app.federation.protocol.job import Job

_LEARNING_RATES = (1e-6, 0.01)
RECIPE_BOUNDS: dict[str, tuple[float, float]] = {
    "training.learning_rate": _LEARNING_RATES,
    "training.max_grad_norm": (0.01, math.inf),
    "training.weight_decay": (0, 0.5),
    "training.dropout": (0, 0.5),
    "training.layerdrop": (0, 0.5),
    "training.mask_time_prob": (0, 0.8),
    "training.mask_feature_prob": (0, 0.8),
    "personalisation.learning_rate": _LEARNING_RATES,
}


def find_key_out_of_bounds(job: Job) -> str | None:
    """Return the first key of `RECIPE_BOUNDS` whose value in `job` is out of range, or None."""
    for key, (low, high) in RECIPE_BOUNDS.items():
        if (value := attrgetter(key)(job)) is not None and not low <= value <= high:
            return key
    return None


def describe_bounds(key: str) -> str:
    """Return a sentence that gives the accepted range of `key`."""
    low, high = RECIPE_BOUNDS[key]
    return f"`{key}` must be " + (f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}")
