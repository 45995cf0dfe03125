"""Splits a batch into packs: the clips of one forward pass, limited by their total duration."""

from collections.abc import Sequence
from dataclasses import dataclass

# Larger packs are no faster on a CPU. A GPU starts with a whole step of the reference recipe.
DEFAULT_PACK_S = {"cpu": 40.0, "cuda": 400.0}
_SHRINK_FACTOR = 0.7


def split_into_packs(durations_s: Sequence[float], max_pack_s: float) -> list[slice]:
    """Fill each pack in order, up to `max_pack_s`. A longer clip gets a pack of its own."""
    packs, start, pack_s = [], 0, 0.0
    for index, duration_s in enumerate(durations_s):
        if index > start and pack_s + duration_s > max_pack_s:
            packs.append(slice(start, index))
            start, pack_s = index, 0.0
        pack_s += duration_s
    return [*packs, slice(start, len(durations_s))] if durations_s else []


@dataclass
class PackBudget:
    """Adapts to the available GPU memory, which depends on the GPU and on the other processes using it."""

    max_pack_s: float
    recompute: bool = False  # Activation checkpointing: store only each layer's input.

    def shrink(self, durations_s: Sequence[float]) -> bool:
        """Reduce memory use after a pack of `durations_s` did not fit. Return False if that is impossible."""
        if len(durations_s) > 1:
            self.max_pack_s = _SHRINK_FACTOR * sum(durations_s)
            return True
        was_recomputing, self.recompute = self.recompute, True
        return not was_recomputing
