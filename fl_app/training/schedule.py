"""The batch and the learning rate of each step. Both are pure functions of the round number and the seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from fl_app.training.recipe import Recipe


@dataclass(frozen=True)
class TrainingStep:
    """One optimizer step on the examples at `indices`. `seed` determines its masks and dropout."""

    seed: tuple[int, ...]
    indices: Sequence[int] | np.ndarray
    learning_rate: float


@dataclass(frozen=True)
class RoundSpan:
    """The position of a round in the run's sequences of utterances (`start` to `end`) and of steps."""

    recipe: Recipe
    start: int
    end: int
    step_count: int
    steps_before: int  # Since the optimizer and the schedule last restarted.
    total_steps: int  # Of that schedule.
    first_step: int  # Counted over the whole run.

    def get_learning_rate(self, index: int) -> float:
        """Return the rate of the round's step `index`: linear warm-up, then linear decay, never zero."""
        step, total = self.steps_before + index, self.total_steps
        warmup = round(total * self.recipe.warmup_share)
        factor = (step + 1) / warmup if step < warmup else (total - step) / (total - warmup)
        return self.recipe.learning_rate * factor


def locate_round(recipe: Recipe, utterance_count: int, round_number: int, round_count: int) -> RoundSpan:
    """Return the span of `round_number`, which is 1-based."""
    # At least one utterance: a site without an update would expose another site's update in the sum.
    per_round = max(Fraction(str(recipe.epochs)) * utterance_count, Fraction(1))
    ends = [math.ceil(per_round * number) for number in range(round_count + 1)]
    step_counts = [math.ceil((end - start) / recipe.batch_utterances) for start, end in pairwise(ends)]
    step_count, first_step = step_counts[round_number - 1], sum(step_counts[: round_number - 1])
    schedule = (0, step_count) if recipe.restart_each_round else (first_step, sum(step_counts))
    return RoundSpan(recipe, ends[round_number - 1], ends[round_number], step_count, *schedule, first_step)


def plan_round(
    recipe: Recipe, utterance_count: int, round_number: int, round_count: int, seed: int
) -> list[TrainingStep]:
    """Take the round's slice of a sequence of shuffled epochs, and split it into batches of equal size."""
    span = locate_round(recipe, utterance_count, round_number, round_count)
    epochs = range(span.start // utterance_count, (span.end - 1) // utterance_count + 1)
    orders = [np.random.default_rng([seed, epoch]).permutation(utterance_count) for epoch in epochs]
    indices = np.concatenate(orders)[span.start % utterance_count :][: span.end - span.start]
    return [
        TrainingStep((seed, span.first_step + index, 1), batch, span.get_learning_rate(index))
        for index, batch in enumerate(np.array_split(indices, span.step_count))
    ]
