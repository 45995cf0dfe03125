"""The optimizer state that a site keeps between rounds."""

import numpy as np
import pytest

from fl_app.federation.host.run_store import RunStore
from fl_app.federation.site.optimizer_store import OptimizerStore


@pytest.fixture
def store(tmp_path):
    return RunStore(tmp_path, "run")


def train_rounds(optimizer_store, round_count):
    """Simulate rounds that increment the state in place, and return the last state."""
    for number in range(1, round_count + 1):
        state = optimizer_store.take_state(number - 1)[1] or {"moment": np.zeros(3, np.float32)}
        state["moment"] += 1
        optimizer_store.save_state(number, state)
    return state


def test_the_next_round_gets_the_state_from_memory_and_keeps_one_fallback(store):
    optimizer_store = OptimizerStore(store)
    expected = train_rounds(optimizer_store, 4)
    number, actual = optimizer_store.take_state(4)
    assert number == 4 and actual is expected
    assert store.list_checkpoint_numbers("optimizer") == [4, 3]


def test_a_rolled_back_round_restarts_from_the_previous_checkpoint(store):
    optimizer_store = OptimizerStore(store)
    train_rounds(optimizer_store, 3)
    number, state = optimizer_store.take_state(2)
    assert (number, state["moment"].tolist()) == (2, [2, 2, 2])


def test_a_state_that_an_interrupted_round_modified_is_read_again(store):
    optimizer_store = OptimizerStore(store)
    train_rounds(optimizer_store, 2)
    optimizer_store.take_state(2)[1]["moment"] += 100
    assert optimizer_store.take_state(2)[1]["moment"].tolist() == [2, 2, 2]
