"""Dynamic loss scaling, which keeps fp16 gradients from underflowing."""

from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor

from fl_app.models.checkpoint import Tensors

INITIAL_SCALE, MIN_SCALE = 2.0**16, 1.0
GROWTH_INTERVAL_STEPS = 2000


class LossScaler:
    """Repeats a step that overflows at half the scale.

    torch's GradScaler skips such a step instead, which can be the whole round of a small site.
    """

    _scale: float
    _stable_step_count: int

    def __init__(self, parameters: Collection[Tensor]) -> None:
        self._parameters = parameters
        self.set_state({})

    def compute_gradients(self, backward: Callable[[float], Tensor]) -> Tensor:
        """Set the parameters' unscaled gradients, and return the loss.

        `backward(scale)` must replace the gradients with those of `scale * loss`, and return the loss.
        If no scale gives finite gradients, they stay non-finite and the stored scale is unchanged.
        """
        scale = self._scale
        while (loss := backward(scale)).isfinite():
            gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
            torch._foreach_div_(gradients, scale)
            if torch.nn.utils.get_total_norm(gradients).isfinite():
                self._record_step(scale)
                break
            if scale <= MIN_SCALE:
                break
            scale /= 2
        return loss

    def _record_step(self, scale: float) -> None:
        self._stable_step_count = self._stable_step_count + 1 if scale == self._scale else 0
        self._scale = scale
        if self._stable_step_count >= GROWTH_INTERVAL_STEPS:
            self._scale, self._stable_step_count = 2 * scale, 0

    def get_state(self) -> Tensors:
        """Return the scale, and the number of steps since it changed."""
        return {"loss_scale": np.array(self._scale), "loss_scale_steps": np.array(self._stable_step_count)}

    def set_state(self, state: Tensors) -> None:
        """Restore `state`. If it was stored without loss scaling, start at INITIAL_SCALE."""
        self._scale = float(state.get("loss_scale", INITIAL_SCALE))
        self._stable_step_count = int(state.get("loss_scale_steps", 0))
