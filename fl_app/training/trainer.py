"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fl_app.models.checkpoint import Tensors
from fl_app.models.ctc_model import CtcModel
from fl_app.training.examples import AudioClip, Example
from fl_app.training.feature_cache import FeatureCache
from fl_app.training.loss_scaler import LossScaler
from fl_app.training.optimizer import ClippedAdamW
from fl_app.training.packing import PackBudget, split_into_packs
from fl_app.training.recipe import Recipe
from fl_app.training.schedule import TrainingStep, plan_round

MAX_CONSECUTIVE_SKIPPED_STEPS = 3
_STEPS_PER_SYNC = 16  # Reading a loss synchronises the CPU with the GPU, which stalls both.


class TrainingDiverged(RuntimeError):
    """Several consecutive steps had a non-finite loss or gradient."""


@dataclass(frozen=True)
class RoundOutcome:
    """The statistics of a round. `loss` is in nats per label, averaged over the applied steps."""

    steps: int
    skipped_steps: int
    loss: float | None


def count_labels(labels: Sequence[Sequence[int]]) -> int:
    """Return the total number of labels in a batch."""
    return sum(map(len, labels))


@dataclass
class Trainer:
    """Trains with one optimizer and one schedule over a whole run.

    Sampling (`sample_steps`), the loss's divisor (`get_loss_divisor`) and the gradient step
    (`create_optimizer`) can each be replaced.
    """

    model: CtcModel
    cache: FeatureCache
    examples: Sequence[Example]
    recipe: Recipe
    round_count: int
    budget: PackBudget
    sample_steps: Callable[[Recipe, int, int, int, int], list[TrainingStep]] = plan_round
    get_loss_divisor: Callable[[Sequence[Sequence[int]]], float] = count_labels
    create_optimizer: Callable[[dict[str, Tensor], Recipe], ClippedAdamW] = ClippedAdamW

    def __post_init__(self) -> None:
        self._accelerator, parameters = self.model.accelerator, self.model.trainable_parameters
        self._shard = slice(self._accelerator.process_index, None, self._accelerator.num_processes)
        self._optimizer = self.create_optimizer(parameters, self.recipe)
        is_fp16 = self.model.compute_dtype == torch.float16
        self._loss_scaler = LossScaler(parameters.values()) if is_fp16 else None
        self._skip_streak = 0

    def train_round(self, round_number: int, seed: int, progress: Callable[[float], None]) -> RoundOutcome:
        """Train the 1-based `round_number`. `progress` gets the completed fraction after each step."""
        if self.recipe.restart_each_round:
            self._optimizer.set_state({})
        steps = self.sample_steps(self.recipe, len(self.examples), round_number, self.round_count, seed)
        losses: list[float] = []
        pending_losses: list[Tensor] = []
        for number, step in enumerate(steps, 1):
            next_clips = self._get_local_clips(steps[number]) if number < len(steps) else []
            loss = self.compute_gradients(step, next_clips)
            pending_losses.append(self._optimizer.apply_gradients(loss, step.learning_rate))
            if len(pending_losses) == _STEPS_PER_SYNC or number == len(steps):
                losses += self._filter_losses(torch.stack(pending_losses).tolist())
                pending_losses.clear()
            progress(number / len(steps))
        self.cache.check_model()
        return RoundOutcome(len(steps), len(steps) - len(losses), float(np.mean(losses)) if losses else None)

    def compute_gradients(self, step: TrainingStep, next_clips: Sequence[AudioClip] = ()) -> Tensor:
        """Set the gradients and return the loss, which do not depend on packing. Prefetch `next_clips`."""
        backpropagate = partial(self._backpropagate, step, next_clips)
        return self._loss_scaler.compute_gradients(backpropagate) if self._loss_scaler else backpropagate(1)

    def _backpropagate(self, step: TrainingStep, next_clips: Sequence[AudioClip], scale: float) -> Tensor:
        while (loss := self._try_step(step, next_clips, scale)) is None:
            torch.cuda.empty_cache()
        if self._accelerator.num_processes > 1:
            self._sum_gradients()
        return self._accelerator.reduce(loss, "sum")

    def _try_step(self, step: TrainingStep, next_clips: Sequence[AudioClip], scale: float) -> Tensor | None:
        """Return None if memory ran out and the budget has been reduced for a retry."""
        model, budget = self.model, self.budget
        self._optimizer.zero_grad()  # A failed attempt leaves partial gradients.
        batch = [self.examples[index] for index in step.indices]
        labels = [model.alphabet.encode(example.text) for example in batch]
        divisor = self.get_loss_divisor(labels)

        # All processes draw the same masks and dropped layers, but each has its own dropout seed.
        rng = np.random.default_rng(step.seed)
        masks, dropped_layers = model.draw_regularization([item.clip.frame_count for item in batch], rng)
        torch.manual_seed(int(rng.integers(2**62)) + self._accelerator.process_index)

        clips, labels, masks = self._get_local_clips(step), labels[self._shard], masks[self._shard]
        durations_s = [clip.duration_s for clip in clips]
        loss = torch.zeros((), device=model.device)
        for pack in split_into_packs(durations_s, budget.max_pack_s):
            try:
                features = self.cache.get_features(clips[pack], chain(clips[pack.stop :], next_clips))
                log_probs = model.compute_log_probs(features, masks[pack], dropped_layers, budget.recompute)
                pack_loss = model.compute_loss_sum(log_probs, labels[pack]) / divisor
                self._accelerator.backward(pack_loss * scale)
            except torch.OutOfMemoryError:
                if budget.shrink(durations_s[pack]):
                    return None
                raise
            loss += pack_loss.detach()
        return loss

    def _get_local_clips(self, step: TrainingStep) -> list[AudioClip]:
        return [self.examples[index].clip for index in step.indices[self._shard]]

    def _sum_gradients(self) -> None:
        # A small batch leaves some processes without gradients, and a dropped layer has none in any process.
        reduce, parameters = self._accelerator.reduce, self.model.trainable_parameters.values()
        has_gradient = torch.tensor([float(p.grad is not None) for p in parameters], device=self.model.device)
        for parameter, process_count in zip(parameters, reduce(has_gradient, "sum").tolist(), strict=True):
            if process_count:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = reduce(gradient, "sum")

    def _filter_losses(self, losses: list[float]) -> list[float]:
        """Drop the NaN losses of skipped steps, and raise TrainingDiverged if too many are consecutive."""
        for loss in losses:
            count = self._skip_streak = self._skip_streak + 1 if math.isnan(loss) else 0
            if count >= MAX_CONSECUTIVE_SKIPPED_STEPS:
                raise TrainingDiverged(f"{count} steps in a row had a non-finite loss or gradient.")
        return [loss for loss in losses if not math.isnan(loss)]

    def estimate_round_s(self) -> float:
        """Extrapolate from one step that is not applied. This also fails early if memory is too small."""
        steps = self.sample_steps(self.recipe, len(self.examples), 1, self.round_count, 0)
        for _ in range(2 if self.model.device.type == "cuda" else 1):  # The first step on a GPU compiles.
            start_time = time.monotonic()
            self.compute_gradients(steps[0]).item()
        self._optimizer.zero_grad()
        return (time.monotonic() - start_time) * len(steps)

    def get_state(self) -> Tensors:
        """Return everything except the weights that is needed to resume training."""
        scaler_state = self._loss_scaler.get_state() if self._loss_scaler else {}
        return {"bad_steps": np.array(self._skip_streak)} | scaler_state | self._optimizer.get_state()

    def set_state(self, state: Tensors) -> None:
        """Take ownership of the arrays from `get_state`. An empty `state` resets the optimizer."""
        self._skip_streak = int(state.get("bad_steps", 0))
        if self._loss_scaler:
            self._loss_scaler.set_state(state)
        self._optimizer.set_state(state)
