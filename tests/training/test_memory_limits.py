"""Smaller packs and activation checkpointing leave the gradients unchanged."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.training.packing import PackBudget, split_into_packs
from tests.tiny import build_tiny_checkpoint
from tests.training.helpers import (
    FULL_BATCH,
    TEXTS,
    compute_loss_and_gradients,
    needs_cuda,
    needs_fp32,
    train_round,
)


def limit_memory(trainer, monkeypatch, limit_bytes):
    """Raise OutOfMemoryError once a pack's saved activations exceed the limit. Return each pack's bytes."""
    compute_log_probs, pack_bytes = trainer.model.compute_log_probs, []

    def save_tensor(tensor):
        pack_bytes[-1] += tensor.nbytes
        if pack_bytes[-1] > limit_bytes:
            raise torch.OutOfMemoryError
        return tensor

    def compute_with_limit(*arguments):
        pack_bytes.append(0)
        with torch.autograd.graph.saved_tensors_hooks(save_tensor, lambda tensor: tensor):
            return compute_log_probs(*arguments)

    monkeypatch.setattr(trainer.model, "compute_log_probs", compute_with_limit)
    return pack_bytes


@needs_fp32
def test_recomputation_gives_the_same_gradients_with_dropout(make_trainer):
    checkpoint, _ = build_tiny_checkpoint(
        "xls-r", hidden_dropout=0.2, attention_dropout=0.2, mask_time_prob=0.2
    )
    trainer = make_trainer(checkpoint, TEXTS)
    expected = compute_loss_and_gradients(trainer)
    trainer.budget.recompute = True
    torch.testing.assert_close(compute_loss_and_gradients(trainer), expected, rtol=1e-5, atol=1e-6)


@needs_fp32
@pytest.mark.parametrize(("memory_fraction", "recomputes"), [(0.8, False), (0.3, True)])
def test_out_of_memory_splits_the_step_with_the_same_gradients(
    make_trainer, monkeypatch, memory_fraction, recomputes
):
    unlimited, limited = (make_trainer(build_tiny_checkpoint("xls-r")[0], TEXTS) for _ in range(2))
    pack_bytes = limit_memory(unlimited, monkeypatch, 10**12)
    expected = compute_loss_and_gradients(unlimited)
    limit_memory(limited, monkeypatch, memory_fraction * pack_bytes[0])
    torch.testing.assert_close(compute_loss_and_gradients(limited), expected, rtol=1e-3, atol=2e-5)
    assert limited.budget.max_pack_s < 3 and limited.budget.recompute == recomputes


def test_out_of_memory_is_raised_if_a_single_clip_does_not_fit(make_trainer, monkeypatch):
    trainer = make_trainer(build_tiny_checkpoint()[0], TEXTS)
    limit_memory(trainer, monkeypatch, 1)
    with pytest.raises(torch.OutOfMemoryError):
        trainer.compute_gradients(FULL_BATCH)


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.floats(0.1, 30)), st.floats(1, 100))
def test_packs_keep_the_order_respect_the_budget_and_always_shrink(durations_s, max_pack_s):
    packs = [durations_s[pack] for pack in split_into_packs(durations_s, max_pack_s)]
    assert [duration_s for pack in packs for duration_s in pack] == durations_s
    for pack in (pack for pack in packs if len(pack) != 1):
        budget = PackBudget(max_pack_s)
        assert sum(pack) <= max_pack_s and budget.shrink(pack)
        assert len(split_into_packs(pack, budget.max_pack_s)) > 1


@needs_cuda
@pytest.mark.parametrize("layers", ["all", 1])
def test_cuda_loss_is_unchanged_by_small_packs_and_recomputation(make_trainer, layers):
    checkpoint, _ = build_tiny_checkpoint("xls-r")
    unlimited, limited = (
        make_trainer(checkpoint, TEXTS, layers=layers, epochs=20, learning_rate=1e-3) for _ in range(2)
    )
    limited.budget = PackBudget(1, recompute=True)
    initial_loss = unlimited.compute_gradients(FULL_BATCH).item()
    expected, actual = train_round(unlimited), train_round(limited)
    assert (expected.skipped_steps, actual.skipped_steps) == (0, 0)
    assert expected.loss == pytest.approx(actual.loss, rel=0.02) and expected.loss < initial_loss
