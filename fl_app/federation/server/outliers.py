"""Detects, from its signed magnitudes, an update that the job's optimizer cannot have produced.

The limit follows from AdamW and the site's own step count, not from the other sites' updates, so a site's
size, language or data cannot put it over the limit.
"""

import numpy as np

from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.replies import UpdateStatement
from fl_app.training.schedule import locate_round

_BETA1, _BETA2 = 0.9, 0.999  # torch's defaults, which the trainer uses.
_MARGIN = 1.3  # A signed magnitude is rounded up by as much as 25%.
_MAX_SAMPLED_STEPS = 1000


def compute_adam_step_bound(step_numbers: np.ndarray) -> np.ndarray:
    """Return the Cauchy-Schwarz bound on Adam's update at each 1-based step, in learning rates."""
    ratio = _BETA1**2 / _BETA2
    series = (1 - ratio**step_numbers) / (1 - ratio)
    second_moment = (1 - _BETA2**step_numbers) / (1 - _BETA2)
    return (1 - _BETA1) / (1 - _BETA1**step_numbers) * np.sqrt(series * second_moment)


def compute_excess_ratio(
    statement: UpdateStatement, job: Job, schedule_index: int, weights: FlatWeights
) -> float:
    """Return the largest ratio of a tensor's signed magnitude to its limit. Above 1 means an outlier."""
    span = locate_round(job.training, statement.utterances, schedule_index, job.rounds)
    indices = (
        np.linspace(0, span.step_count - 1, min(span.step_count, _MAX_SAMPLED_STEPS)).round().astype(int)
    )
    rates = np.array([span.get_learning_rate(index) for index in indices.tolist()])
    adam_limit = span.step_count * (rates * compute_adam_step_bound(span.steps_before + indices + 1)).mean()
    # Weight decay and fp32 rounding move a weight in proportion to its size.
    relative_limit = span.step_count * (rates.mean() * job.training.weight_decay + np.finfo(np.float32).eps)
    excess = 0.0
    for magnitude, tensor in zip(statement.largest_changes, weights.tensors.values(), strict=True):
        if magnitude > _MARGIN * adam_limit:
            largest_weight = float(np.abs(tensor).max(initial=0)) + adam_limit
            excess = max(excess, magnitude / (_MARGIN * (adam_limit + relative_limit * largest_weight)))
    return float(excess)
