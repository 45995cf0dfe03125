import math
import subprocess
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

from fl_app.models.hashing import hash_tensors
from fl_app.training.inference import transcribe_clips
from fl_app.training.optimizer import ClippedAdamW
from fl_app.training.schedule import plan_round
from fl_app.training.trainer import TrainingDiverged
from tests.tiny import NO_REGULARIZATION, build_tiny_checkpoint, synthesize_speech
from tests.training.distributed_worker import compute_step_gradients
from tests.training.helpers import FULL_BATCH, TEXTS, needs_fp32, train_round


def inject_nan_loss(trainer, monkeypatch, step_indices):
    compute_loss_sum, indices = trainer.model.compute_loss_sum, count()

    def compute_faulty_loss(*arguments):
        return compute_loss_sum(*arguments) * (math.nan if next(indices) in step_indices else 1)

    monkeypatch.setattr(trainer.model, "compute_loss_sum", compute_faulty_loss)


def test_a_step_with_a_nan_loss_is_counted_and_never_applied(make_trainer, monkeypatch):
    trainer = make_trainer(build_tiny_checkpoint()[0], TEXTS, epochs=1, batch_utterances=4, rounds=2)
    initial_hash = hash_tensors(trainer.model.get_weights())
    inject_nan_loss(trainer, monkeypatch, {0})
    outcome = train_round(trainer)
    assert (outcome.steps, outcome.skipped_steps, outcome.loss) == (1, 1, None)
    assert hash_tensors(trainer.model.get_weights()) == initial_hash

    assert train_round(trainer, 2).skipped_steps == 0
    assert hash_tensors(trainer.model.get_weights()) != initial_hash
    assert all(np.isfinite(tensor).all() for tensor in trainer.model.get_weights().values())


def test_consecutive_nan_losses_stop_training(make_trainer, monkeypatch):
    trainer = make_trainer(build_tiny_checkpoint()[0], TEXTS, epochs=2, batch_utterances=1)
    inject_nan_loss(trainer, monkeypatch, {2, 3, 4})
    with pytest.raises(TrainingDiverged, match="3 steps in a row"):
        train_round(trainer)


@needs_fp32
@pytest.mark.parametrize("max_grad_norm", [0.01, 1000])
def test_a_step_equals_torch_clipping_and_adamw(make_trainer, max_grad_norm):
    recipe = {"epochs": 2, "batch_utterances": 2, "learning_rate": 1e-3, "max_grad_norm": max_grad_norm}
    trainer, reference = (make_trainer(build_tiny_checkpoint()[0], TEXTS, **recipe) for _ in range(2))
    train_round(trainer)
    parameters = reference.model.trainable_parameters
    optimizer = torch.optim.AdamW(parameters.values(), weight_decay=0)
    for step in plan_round(reference.recipe, len(TEXTS), 1, 1, 0):
        reference.compute_gradients(step)
        torch.nn.utils.clip_grad_norm_(parameters.values(), max_grad_norm)
        optimizer.param_groups[0]["lr"] = step.learning_rate
        optimizer.step()
    # Adam's update hardly depends on the gradient's scale, so only its first moment shows the clipping.
    name = "lm_head.weight"
    expected = optimizer.state[parameters[name]]["exp_avg"].numpy()
    assert np.linalg.norm(trainer.get_state()[f"{name}:exp_avg"] - expected) < 1e-3 * np.linalg.norm(expected)
    torch.testing.assert_close(trainer.model.trainable_parameters[name], parameters[name], rtol=0, atol=1e-5)


@needs_fp32
def test_sampling_the_loss_divisor_and_the_optimizer_are_replaceable(make_trainer):
    class FrozenOptimizer(ClippedAdamW):
        def apply_gradients(self, loss, learning_rate):
            return loss

    trainer = make_trainer(build_tiny_checkpoint()[0], TEXTS)
    label_count = sum(len(trainer.model.alphabet.encode(text)) for text in TEXTS)
    expected_loss = trainer.compute_gradients(FULL_BATCH).item() * label_count / 7
    steps = [replace(FULL_BATCH, learning_rate=1)] * 2
    parts = {"sample_steps": lambda *_: steps, "get_loss_divisor": lambda _: 7}
    outcome = train_round(replace(trainer, create_optimizer=FrozenOptimizer, **parts))
    assert (outcome.steps, outcome.loss) == (2, pytest.approx(expected_loss))


@pytest.mark.parametrize("layers", ["all", 1])
@pytest.mark.parametrize(("sample_count", "frame_count"), [(3280, 10), (3279, 9), (720, 2)])
def test_time_masks_fit_a_very_short_clip(make_trainer, sample_count, frame_count, layers):
    checkpoint, _ = build_tiny_checkpoint(mask_time_prob=0.9, mask_feature_prob=0.5)
    waveform = synthesize_speech("abc")[:sample_count]
    trainer = make_trainer(checkpoint, [("a", waveform)], epochs=3, layers=layers)
    assert trainer.examples[0].clip.frame_count == frame_count
    assert train_round(trainer).skipped_steps == 0


@pytest.mark.parametrize("config_key", [*NO_REGULARIZATION, "mask_feature_prob"])
def test_regularization_applies_in_training_only(make_trainer, config_key):
    plain, noisy = (
        make_trainer(build_tiny_checkpoint(**{config_key: rate})[0], TEXTS) for rate in (0.0, 0.9)
    )
    noisy.model.set_weights(noisy.model.get_weights() | plain.model.get_weights())
    noisy.cache = plain.cache
    assert abs(noisy.compute_gradients(FULL_BATCH) - plain.compute_gradients(FULL_BATCH)) > 1e-4
    features = plain.cache.get_features([plain.examples[0].clip])
    expected = plain.model.compute_log_probs(features)[0]
    torch.testing.assert_close(noisy.model.compute_log_probs(features)[0], expected)


def test_a_transcript_does_not_depend_on_its_pack(make_trainer):
    trainer = make_trainer(build_tiny_checkpoint("base")[0], ["bad cab", "face " * 20])
    clips = [example.clip for example in trainer.examples]
    expected = [next(transcribe_clips(trainer.model, trainer.cache, [clip], 100)) for clip in clips]
    assert all(expected) and list(transcribe_clips(trainer.model, trainer.cache, clips, 100)) == expected


@needs_fp32
def test_two_processes_give_the_gradients_of_one(tmp_path):
    command = [sys.executable, "-m", "tests.training.distributed_worker", tmp_path]
    workers = [subprocess.Popen([*command, str(rank)]) for rank in (0, 1)]
    assert [worker.wait(300) for worker in workers] == [0, 0]
    expected = compute_step_gradients(tmp_path / "single")
    assert any(value is None for step in expected for value in step.values())  # A layer was dropped.
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-3, atol=1e-5)
