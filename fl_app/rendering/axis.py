"""A plot axis with round tick values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_STEP_MULTIPLES = [digit * 10**power for power in range(7) for digit in (1, 2, 5)]


@dataclass(frozen=True)
class Axis:
    """A linear axis whose first tick is drawn at the coordinate `start` and whose last at `end`."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def from_values(cls, values: Iterable[float], min_step: float, start: float, end: float) -> Self:
        """Return an axis that covers zero and `values` in at most five steps, a multiple of `min_step`."""
        covered = [0, min_step, *values]
        low, high = min(covered) / min_step, max(covered) / min_step
        for step in _STEP_MULTIPLES:
            first, last = math.floor(max(low / step, -9) + 1e-9), math.ceil(min(high / step, 9) - 1e-9)
            if last - first <= 5:
                break
        return cls([index * step * min_step for index in range(first, last + 1)], start, end)

    def get_position(self, value: float) -> float:
        """Return the coordinate of `value`, clamped to the axis."""
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(max(fraction, 0), 1) * (self.end - self.start), 1)
