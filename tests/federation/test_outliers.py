"""The limit on an honest update, against torch's own AdamW."""

import numpy as np
import pytest
import torch

from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.aggregation.quantization import compute_coarse_bound
from fl_app.federation.protocol.replies import UpdateStatement
from fl_app.federation.server.outliers import compute_adam_step_bound, compute_excess_ratio
from fl_app.training.schedule import plan_round
from tests.federation.harness import make_tiny_job


def test_the_bound_increases_with_the_step_so_that_a_restarted_optimizer_stays_within_it():
    bounds = compute_adam_step_bound(np.arange(1.0, 20_000))
    assert bounds[0] == pytest.approx(1) and (np.diff(bounds) > -1e-12).all() and bounds[-1] < 7.3


@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_gradients_puts_an_update_over_the_limit(seed):
    generator = np.random.default_rng(seed)
    recipe = {"weight_decay": seed % 2 * 0.5, "learning_rate": [1e-6, 1e-4, 0.01][seed % 3]}
    job, utterances = make_tiny_job(recipe, rounds=8), int(generator.integers(3, 200))
    parameter = torch.nn.Parameter(torch.tensor(generator.normal(0, 10, 300), dtype=torch.float32))
    optimizer = torch.optim.AdamW([parameter], weight_decay=job.training.weight_decay)
    # Gradients that rise geometrically, from near zero, produce Adam's largest steps.
    onsets, growth, step_number = (
        generator.integers(0, 8 * utterances // 3, 300),
        generator.uniform(1, 1.2, 300),
        0,
    )
    for schedule_index in range(1, job.rounds + 1):
        before = parameter.detach().numpy().copy()
        for step in plan_round(job.training, utterances, schedule_index, job.rounds, 0):
            step_number += 1
            exponents = np.clip(step_number - onsets, -60, 60)
            parameter.grad = torch.tensor(growth**exponents, dtype=torch.float32)
            optimizer.param_groups[0]["lr"] = step.learning_rate
            optimizer.step()
        magnitude = compute_coarse_bound(parameter.detach().numpy() - before)
        statement = UpdateStatement.model_construct(utterances=utterances, largest_changes=(magnitude,))
        assert compute_excess_ratio(statement, job, schedule_index, FlatWeights({"w": before})) <= 1
