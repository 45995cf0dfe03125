"""A frozen linear layer with a low-rank adapter. Axes: T frames, I inputs, O outputs, R rank."""

import torch
from torch import Tensor


class LoraLinear(torch.nn.Module):
    """Computes `base_layer(x) + x A^T B^T`. Its parameters have the names that lora.py gives them."""

    def __init__(self, base_layer: torch.nn.Linear, a_RI: Tensor, b_OR: Tensor) -> None:
        super().__init__()
        self.base_layer = base_layer
        self.in_features, self.out_features = base_layer.in_features, base_layer.out_features
        self.lora_A, self.lora_B = _create_linear(a_RI), _create_linear(b_OR)

    @property
    def weight(self) -> Tensor:
        """W + BA, for a stock module that reads `weight`, as WavLM's attention does. Slower than a call."""
        return self.base_layer.weight + self.lora_B.weight @ self.lora_A.weight

    @property
    def bias(self) -> Tensor | None:
        return self.base_layer.bias

    def forward(self, x: Tensor) -> Tensor:
        """Return the output. The backward pass needs only `x` and its projection to the rank."""
        x_TI = x.reshape(-1, self.in_features)
        if torch.is_autocast_enabled(x.device.type):  # Both products would otherwise cast a copy.
            x_TI = x_TI.to(torch.get_autocast_dtype(x.device.type))
        y_TO = self.base_layer(x_TI)
        y_TO.addmm_(self.lora_A(x_TI), self.lora_B.weight.T.to(y_TO.dtype))
        return y_TO.view(*x.shape[:-1], self.out_features)


def _create_linear(weight: Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    linear.weight = torch.nn.Parameter(weight, requires_grad=False)
    return linear
