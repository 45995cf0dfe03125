"""SpecAugment masks, drawn for each utterance so that packing cannot change them."""

from typing import Any, NamedTuple

import numpy as np


class SpecAugmentMasks(NamedTuple):
    """Boolean masks of one utterance. None disables masking on that axis."""

    frames: np.ndarray | None
    channels: np.ndarray | None


def draw_masks(config: Any, frame_count: int, rng: np.random.Generator) -> SpecAugmentMasks:
    """Draw the masks that the `mask_*` attributes of the transformers `config` describe."""
    if not config.apply_spec_augment:
        return SpecAugmentMasks(None, None)
    time = (frame_count, config.mask_time_prob, config.mask_time_length, config.mask_time_min_masks)
    feature = (config.mask_feature_prob, config.mask_feature_length, config.mask_feature_min_masks)
    return SpecAugmentMasks(draw_span_mask(*time, rng), draw_span_mask(config.hidden_size, *feature, rng))


def draw_span_mask(
    size: int, fraction: float, span_length: int, min_spans: int, rng: np.random.Generator
) -> np.ndarray | None:
    """Mask about `fraction` of `size` positions. A short clip gets fewer spans, and is never fully masked."""
    if not fraction:
        return None
    expected_spans = fraction * size / span_length
    span_count = max(int(expected_spans + rng.random()), min(min_spans, size // (2 * span_length)))
    mask = np.zeros(size, bool)
    if span_count := min(span_count, (size - 1) // span_length):
        starts = rng.choice(size - span_length + 1, span_count, replace=False)
        mask[starts[:, None] + np.arange(span_length)] = True
    return mask
