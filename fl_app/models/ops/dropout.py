"""Dropout for the CPU, where torch's random generator takes as long as the preceding matrix product."""

import numpy as np
import torch
from torch import Tensor

_LEVELS = 1 << 16


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    """Apply inverted dropout on any device. On a CPU, `rate` is rounded to a multiple of 2^-16."""
    if rate and not x.is_cpu:
        return torch.nn.functional.dropout(x, rate)
    if not (threshold := min(round(rate * _LEVELS), _LEVELS - 1)):
        return x
    # Seeded from torch, whose state activation checkpointing restores.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    mask = torch.empty(x.shape, dtype=torch.float32)
    np.multiply(draws >= threshold, np.float32(_LEVELS / (_LEVELS - threshold)), out=mask.numpy().reshape(-1))
    return x * mask


class _CpuDropout(torch.nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return apply_dropout(input, self.p) if self.training and self.p else input


def install_cpu_dropout(model: torch.nn.Module) -> None:
    """Replace every dropout module of `model` with one that calls `apply_dropout`."""
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Dropout):
            model.set_submodule(name, _CpuDropout(module.p))
