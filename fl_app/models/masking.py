"""Applies SpecAugment masks to hidden states. Axes: T frames of a pack, C channels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fl_app.models.device import to_device
from fl_app.models.ops.spec_augment import SpecAugmentMasks


def apply_masks(
    x_TC: Tensor, masks: Sequence[SpecAugmentMasks], lengths: Sequence[int], mask_embedding: Tensor | None
) -> Tensor:
    """Replace masked frames with `mask_embedding` (or zeros), and zero the masked channels."""
    if frame_masks := [mask.frames for mask in masks if mask.frames is not None]:
        mask_T = to_device(np.concatenate(frame_masks), x_TC.device)
        x_TC = torch.where(mask_T[:, None], 0 if mask_embedding is None else mask_embedding, x_TC)
    if channel_masks := [mask.channels for mask in masks if mask.channels is not None]:
        x_TC = x_TC.masked_fill(to_device(np.repeat(channel_masks, lengths, axis=0), x_TC.device), 0)
    return x_TC
