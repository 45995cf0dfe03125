"""A linear layer in 8-bit integers whose output for a frame does not depend on the other frames.

Axes: T frames, I inputs, O outputs.
"""

import math
from functools import cache

import torch
from torch import Tensor

from fl_app.models.ops.int8_linear import FP32_OUTPUT, MAX_WEIGHT

_BLOCK_SIZE, _ZERO_POINT, _MAX_INPUT = 64, 128, 127
_CONVERSION_VALUES = 1 << 16  # Small enough to stay in the CPU's cache.


class RotatedInt8Linear(torch.nn.Module):
    """Rotates blocks of inputs and weights by one orthogonal matrix, which spreads outliers over a block.

    Int8Linear instead selects outliers over all frames, so utterances cannot share a call of it.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight_OI = linear.weight.detach()
        output_count, input_count = weight_OI.shape
        self._rotation = _build_rotation(math.gcd(input_count, _BLOCK_SIZE))
        self._bias_O = torch.zeros(output_count) if linear.bias is None else linear.bias.detach().clone()
        quantized_OI = torch.empty(weight_OI.shape, dtype=torch.int8)
        self._scale_O, sum_O = torch.empty(output_count), torch.empty(output_count)
        row_count = max(1, _CONVERSION_VALUES // input_count)
        for start in range(0, output_count, row_count):
            rows = slice(start, start + row_count)
            block, scale = self._rotate(weight_OI[rows], MAX_WEIGHT)
            quantized_OI[rows] = block.div_(scale).round_()
            self._scale_O[rows], sum_O[rows] = scale[:, 0], block.sum(1)
        self._packed = torch.ops.onednn.qlinear_prepack(quantized_OI, None)
        self._zero_point_O = torch.zeros(output_count, dtype=torch.int64)
        self._offset_O = -_ZERO_POINT * sum_O * self._scale_O

    def forward(self, x_TI: Tensor) -> Tensor:
        """Return the output in fp32."""
        x_TI, scale_T1 = self._rotate(x_TI, _MAX_INPUT)
        # The conversion truncates, so adding a half rounds.
        quantized_TI = x_TI.div_(scale_T1).add_(_ZERO_POINT + 0.5).to(torch.uint8)
        weights = (self._packed, self._scale_O, self._zero_point_O, self._offset_O)
        y_TO = torch.ops.onednn.qlinear_pointwise(quantized_TI, 1.0, 0, *weights, *FP32_OUTPUT)
        return torch.addcmul(self._bias_O, y_TO, scale_T1, out=y_TO)

    def _rotate(self, x: Tensor, max_level: int) -> tuple[Tensor, Tensor]:
        """Return a rotated copy of `x`, and for each row the scale that maps it into ±`max_level`."""
        x = (x.reshape(-1, len(self._rotation)) @ self._rotation).view(x.shape)
        peak = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True))
        return x, peak.clamp_min_(1e-12).div_(max_level)


@cache
def _build_rotation(size: int) -> Tensor:
    """Return an orthonormal Hadamard matrix. Its row signs make it spread a constant vector too."""
    indices = range(size)
    parities = [
        [(row & column).bit_count() + (row & row >> 3).bit_count() for column in indices] for row in indices
    ]
    return (1 - 2 * (torch.tensor(parities) % 2)) * size**-0.5
