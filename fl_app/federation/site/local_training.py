"""Trains a site-only, pooled or personalised model on one node, and resumes from a node's checkpoints."""

from typing import TYPE_CHECKING

import numpy as np

from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.replies import TrainingStatistics
from fl_app.federation.site.randomness import TrainingRandomness
from fl_app.models.checkpoint import Tensors

if TYPE_CHECKING:
    from fl_app.federation.site.training_session import ProgressCallback, TrainingSession


def train_locally(
    job: Job,
    session: "TrainingSession",
    store: RunStore,
    prefix: str,
    randomness: TrainingRandomness,
    progress: "ProgressCallback",
) -> tuple[TrainingStatistics, bool]:
    """Train `session.weights` for the rounds of `job`, from the latest intact checkpoint named `prefix`-N.

    Return the statistics, and whether the latest checkpoint was damaged.
    """
    names = [*(f"{prefix}-{number}" for number in store.list_checkpoint_numbers(prefix)), prefix]
    checkpoint_name, state = next(
        ((name, tensors) for name in names if (tensors := store.load_checkpoint(name))),
        (prefix, session.weights.tensors | {"done": np.zeros(3, np.int64)}),
    )
    used_fallback, loss = checkpoint_name != names[0], None
    done_round_count, step_count, skipped_count = state.pop("done").tolist()
    weights = {name: state.pop(name) for name in session.weights.tensors}
    for index in range(done_round_count + 1, job.rounds + 1):

        def report_progress(fraction: float, index: int = index) -> None:
            progress((index - 1 + fraction) / job.rounds)

        weights, state, result = session.train_round(weights, state, index, randomness, report_progress, job)
        step_count += result.steps
        skipped_count += result.skipped_steps
        store.delete_checkpoints(prefix, keep=[checkpoint_name])  # The previous one is the fallback.
        checkpoint_name, loss = f"{prefix}-{index}", result.loss
        counters = np.array([index, step_count, skipped_count])
        store.save_checkpoint(checkpoint_name, weights | state | {"done": counters})
    session.weights = FlatWeights({name: tensor.copy() for name, tensor in weights.items()})
    if not session.weights.is_finite():
        raise RequestRejected(ErrorCode.NON_FINITE, "The trained weights are not finite.")
    return TrainingStatistics(steps=step_count, skipped_steps=skipped_count, loss=loss), used_fallback


def load_optimizer_state(store: RunStore, max_round: int) -> tuple[int, Tensors]:
    """Return the latest round up to `max_round` with an intact state, and that state. Keep one fallback."""
    numbers = [number for number in store.list_checkpoint_numbers("optimizer") if number <= max_round]
    names = [f"optimizer-{number}" for number in numbers]
    for index, name in enumerate(names):
        if state := store.load_checkpoint(name):
            store.delete_checkpoints("optimizer-", keep=names[index : index + 2])
            return numbers[index], state
    store.delete_checkpoints("optimizer-")
    return 0, {}
