"""fp16 training. It runs on the GPU if there is one, and under CPU autocast otherwise."""

import numpy as np
import pytest
import torch

from fl_app.models.checkpoint import read_tensors, write_tensors
from fl_app.training import loss_scaler
from fl_app.training.schedule import TrainingStep
from fl_app.training.trainer import TrainingDiverged
from tests.tiny import build_tiny_checkpoint
from tests.training.helpers import train_round

TEXTS = ["bad cab", "face"]
STEP = TrainingStep(seed=(0,), indices=[0, 1], learning_rate=0)
OVERFLOWING_SCALE = 2.0**24


@pytest.fixture
def build_trainer(make_trainer, monkeypatch):
    def build(dtype=torch.float16, loss_scale=None):
        monkeypatch.setattr("fl_app.models.ctc_model.choose_compute_dtype", lambda: dtype)
        trainer = make_trainer(
            build_tiny_checkpoint("xls-r")[0], TEXTS, epochs=3, batch_utterances=2, rounds=2
        )
        if loss_scale:
            trainer.set_state({"loss_scale": np.array(loss_scale)})
        return trainer

    return build


def compute_gradient(trainer):
    trainer.compute_gradients(STEP)
    return torch.cat([parameter.grad.flatten() for parameter in trainer.model.trainable_parameters.values()])


@pytest.mark.parametrize("loss_factor", [1, 1e-6])
def test_gradients_match_fp32_even_where_unscaled_fp16_underflows(build_trainer, monkeypatch, loss_factor):
    expected = compute_gradient(build_trainer(torch.float32)) * loss_factor
    trainer = build_trainer()
    loss_sum = trainer.model.compute_loss_sum
    monkeypatch.setattr(trainer.model, "compute_loss_sum", lambda *args: loss_sum(*args) * loss_factor)
    assert (compute_gradient(trainer) - expected).norm() < 0.02 * expected.norm()


def test_overflow_lowers_the_scale_and_skips_no_step(build_trainer):
    trainer = build_trainer(loss_scale=OVERFLOWING_SCALE)
    outcome = train_round(trainer)
    assert (outcome.steps, outcome.skipped_steps) == (3, 0)
    assert trainer.get_state()["loss_scale"] <= OVERFLOWING_SCALE / 8
    assert trainer.get_state()["lm_head.weight:step"] == 3


@pytest.mark.parametrize("non_finite", ["loss", "gradient"])
def test_divergence_is_detected_and_leaves_the_scale_unchanged(build_trainer, non_finite):
    trainer = build_trainer(loss_scale=4.0)
    bias = trainer.model.trainable_parameters["lm_head.bias"]
    if non_finite == "loss":
        bias.data.fill_(torch.nan)
    else:
        bias.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(TrainingDiverged):
        train_round(trainer)
    assert trainer.get_state()["loss_scale"] == 4


def test_the_scale_and_its_growth_counter_survive_a_checkpoint(build_trainer, monkeypatch, tmp_path):
    monkeypatch.setattr(loss_scaler, "GROWTH_INTERVAL_STEPS", 4)
    original, resumed = build_trainer(loss_scale=8.0), build_trainer()
    train_round(original)
    write_tensors(tmp_path / "optimizer", original.get_state())
    resumed.set_state(read_tensors(tmp_path / "optimizer"))
    train_round(resumed, 2)
    assert (resumed.get_state()["loss_scale"], resumed.get_state()["loss_scale_steps"]) == (16, 2)


@pytest.mark.parametrize(
    ("saved_dtype", "loaded_dtype"), [(torch.float32, torch.float16), (torch.float16, torch.float32)]
)
def test_a_checkpoint_loads_in_another_dtype(build_trainer, saved_dtype, loaded_dtype):
    original, resumed = build_trainer(saved_dtype), build_trainer(loaded_dtype)
    train_round(original)
    resumed.set_state(original.get_state())
    assert train_round(resumed, 2).skipped_steps == 0
    assert resumed.get_state()["lm_head.weight:step"] == 6
    assert original.model.prefix_hash != resumed.model.prefix_hash
