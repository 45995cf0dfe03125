"""A linear layer in bf16, for inference on a CPU that supports it. Axes: T frames, I inputs."""

import torch
from torch import Tensor

_FRAME_COUNT_HINT = 256  # Only influences the weight layout.


class Bf16Linear(torch.nn.Module):
    """Reorders its weight for oneDNN once, which torch.nn.Linear does on every call."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().bfloat16()
        self._bias = None if linear.bias is None else linear.bias.detach().bfloat16()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, _FRAME_COUNT_HINT)

    def forward(self, x_TI: Tensor) -> Tensor:
        """Return the output in bf16."""
        return torch.ops.mkldnn._linear_pointwise(x_TI.bfloat16(), self._packed, self._bias, "none", [], "")
