"""The gradient step."""

import math
from typing import Any

import torch
from torch import Tensor

from fl_app.models.checkpoint import Tensors
from fl_app.training.recipe import Recipe


class ClippedAdamW(torch.optim.AdamW):
    """AdamW that clips the gradient norm and skips non-finite steps, without synchronising with the GPU."""

    def __init__(self, parameters: dict[str, Tensor], recipe: Recipe) -> None:
        self._parameters, self._max_norm = parameters, recipe.max_grad_norm
        matrices = [p for p in parameters.values() if p.ndim > 1]
        vectors = [p for p in parameters.values() if p.ndim <= 1]
        # Biases and norms do not decay, as in the transformers Trainer.
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
        super().__init__(groups, weight_decay=recipe.weight_decay, fused=True)

    def apply_gradients(self, loss: Tensor, learning_rate: float) -> Tensor:
        """Clip, step and return `loss`. If it or a gradient is not finite, change nothing and return NaN."""
        gradients = [p.grad for p in self._parameters.values() if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        is_finite = (loss + norm).isfinite()
        # Fused AdamW divides by `grad_scale` and skips on `found_inf`, as it does for torch's GradScaler.
        self.grad_scale, self.found_inf = (norm / self._max_norm).clamp(min=1), (~is_finite).float()
        for group in self.param_groups:
            group["lr"] = learning_rate
        self.step()
        self.zero_grad()
        return loss.where(is_finite, math.nan)

    def get_state(self) -> Tensors:
        """Return the moments and step counts, keyed as `PARAMETER:KEY`."""
        return {
            f"{name}:{key}": value.cpu().numpy()
            for name, parameter in self._parameters.items()
            for key, value in self.state.get(parameter, {}).items()
        }

    def set_state(self, state: Tensors) -> None:
        """Replace the state. On a CPU it aliases the arrays in `state`. Keys without a colon are ignored."""
        self.state.clear()
        for entry, value in state.items():
            name, _, key = entry.partition(":")
            if key:
                parameter = self._parameters[name]
                self.state[parameter][key] = torch.from_numpy(value).to(parameter.device)
