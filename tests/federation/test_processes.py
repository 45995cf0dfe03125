"""A site that trains with several processes, as it would on several GPUs."""

import logging

import numpy as np
import psutil
import pytest
import torch

from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.site.node import RequestCancelled
from fl_app.federation.site.randomness import TrainingRandomness
from fl_app.federation.site.training_session import TrainingSession
from tests.federation.harness import make_tiny_job

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs no GPU, or at least two")
RANDOMNESS = TrainingRandomness(0, resamples=True)


def create_session(federation, job, process_count):
    federation.update_settings("c", processes=process_count)
    session = TrainingSession(job, federation.settings["c"], logging.getLogger())
    session.load_dataset(lambda _: None)
    return session


def train_round(session, weights, state, schedule_index=1, progress=lambda _: None):
    state = {name: tensor.copy() for name, tensor in state.items()}
    return session.train_round(weights, state, schedule_index, RANDOMNESS, progress)


def test_two_processes_train_a_round_as_one_does(federate):
    federation, job = federate(), make_tiny_job({"dropout": 0})
    single, distributed = (create_session(federation, job, count) for count in (1, 2))
    weights, state, _ = train_round(single, single.weights.tensors, {})
    weights = {name: tensor.copy() for name, tensor in weights.items()}

    actual, actual_state, actual_statistics = train_round(distributed, weights, state, 2)
    expected, expected_state, expected_statistics = train_round(single, weights, state, 2)
    tolerance = 0.1 if torch.cuda.is_available() else 1e-3
    assert actual_statistics.steps == expected_statistics.steps
    assert actual_statistics.loss == pytest.approx(expected_statistics.loss, rel=tolerance)
    assert actual_state.keys() == expected_state.keys()
    # The key bias has no effect on attention, so Adam only amplifies its rounding noise.
    for name in (name for name in expected if not name.endswith("k_proj.bias")):
        update_norm = np.linalg.norm(expected[name] - weights[name])
        assert np.linalg.norm(actual[name] - expected[name]) <= tolerance * update_norm
    assert not list(federation.settings["c"].state_dir.glob("fedasr-tmp/*"))


@pytest.mark.slow
def test_divergence_in_a_worker_keeps_its_error_code(federate):
    session = create_session(federate(), make_tiny_job({"epochs": 3}), 2)
    with pytest.raises(RequestRejected) as error:
        train_round(session, {name: tensor * np.nan for name, tensor in session.weights.tensors.items()}, {})
    assert error.value.code == ErrorCode.NON_FINITE


@pytest.mark.slow
def test_a_cancelled_round_leaves_no_process(federate):
    session, workers = create_session(federate(), make_tiny_job({"epochs": 1000}), 2), []

    def cancel(_):
        children = psutil.Process().children()
        workers.extend(child for child in children if "spawn_main" in " ".join(child.cmdline()))
        raise RequestCancelled

    with pytest.raises(RequestCancelled):
        train_round(session, session.weights.tensors, {}, progress=cancel)
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)
