"""A linear layer in 8-bit integers, for inference on a CPU without bf16.

Axes: T frames, I inputs, O outputs, K outlier inputs that stay in fp32.
"""

import torch
from torch import Tensor

# AVX2 adds two products in 16 bits, which would overflow if both operands used all 8 bits.
MAX_WEIGHT, _MAX_INPUT = 63, 255
FP32_OUTPUT: tuple = (1.0, 0, torch.float32, "none", [], "")  # No scale, offset or activation.
_INPUTS_PER_OUTLIER = 48


class Int8Linear(torch.nn.Module):
    """Quantizes each frame with its own scale. The largest inputs stay in fp32, to keep that scale small."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight_OI = linear.weight.detach()
        self._bias_O = torch.zeros(len(weight_OI)) if linear.bias is None else linear.bias.detach()
        self._scale_O = weight_OI.abs().amax(1).clamp_min(1e-12) / MAX_WEIGHT
        quantized_OI = (weight_OI / self._scale_O[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(quantized_OI, None)
        self._zero_point_O = torch.zeros(len(weight_OI), dtype=torch.int64)
        self._sum_O = quantized_OI.sum(1) * self._scale_O
        self._weight_IO = weight_OI.T.bfloat16().contiguous()

    def forward(self, x_TI: Tensor) -> Tensor:
        """Return the output in fp32."""
        outliers_K = x_TI.abs().amax(0).topk(x_TI.shape[1] // _INPUTS_PER_OUTLIER).indices
        x_TK, x_TI = x_TI[:, outliers_K], x_TI.index_fill(1, outliers_K, 0)
        min_T1 = x_TI.amin(1, keepdim=True)
        scale_T1 = (x_TI.amax(1, keepdim=True) - min_T1).clamp_min(1e-12) / _MAX_INPUT
        quantized_TI = x_TI.sub_(min_T1).div_(scale_T1).round_().to(torch.uint8)
        weights = (self._packed, self._scale_O, self._zero_point_O)
        y_TO = torch.ops.onednn.qlinear_pointwise(quantized_TI, 1.0, 0, *weights, None, *FP32_OUTPUT)
        # One small product adds the outliers, each frame's offset and the bias.
        return y_TO.mul_(scale_T1).addmm_(
            torch.cat([x_TK, min_T1, torch.ones_like(min_T1)], 1),
            torch.vstack([self._weight_IO[outliers_K].float(), self._sum_O, self._bias_O]),
        )
