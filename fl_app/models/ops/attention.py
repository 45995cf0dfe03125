"""Attention within each utterance of a pack.

Axes: T frames of the pack, H heads, D head width, B utterances, L frames of the longest of them.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from fl_app.models.device import to_device
from fl_app.models.ops.dropout import apply_dropout

# cuDNN builds a plan for each input length, so on a GPU the length is rounded up to limit their number.
CONVOLVED_FRAMES_MULTIPLE = {"cpu": 1, "cuda": 512}


class Pack:
    """The boundaries of utterances whose frames are concatenated without padding."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = list(lengths)
        self.offsets = to_device(np.cumsum([0, *lengths], dtype=np.int32), device)
        self._device = device
        self._gapped_rows: dict[int, tuple[Tensor, int]] = {}

    def get_gapped_rows(self, gap: int) -> tuple[Tensor, int]:
        """Return each frame's row in a buffer with `gap` rows between utterances, and the buffer's length."""
        if gap not in self._gapped_rows:
            rows_T = np.arange(sum(self.lengths)) + np.repeat(
                np.arange(len(self.lengths)) * gap, self.lengths
            )
            length = int(rows_T[-1]) + 1
            length += -length % CONVOLVED_FRAMES_MULTIPLE[self._device.type]
            self._gapped_rows[gap] = to_device(rows_T, self._device), length
        return self._gapped_rows[gap]

    def attend(self, query_THD: Tensor, key_THD: Tensor, value_THD: Tensor, dropout: float) -> Tensor:
        """Compute scaled dot-product attention that does not cross utterance boundaries."""
        # Flash attention needs a GPU with bf16, and a head dimension that is a multiple of 8.
        if query_THD.is_cuda and query_THD.dtype == torch.bfloat16 and query_THD.shape[-1] % 8 == 0:
            max_length = max(self.lengths)
            inputs = (query_THD, key_THD, value_THD, self.offsets, self.offsets, max_length, max_length)
            # The public varlen_attn has no dropout. On Hopper it also prefers cuDNN, which plans per shape.
            return torch.ops.aten._flash_attention_forward(*inputs, dropout, False, False)[0]
        splits = (x.split(self.lengths) for x in (query_THD, key_THD, value_THD))
        return torch.cat([_compute_attention(*qkv, dropout=dropout) for qkv in zip(*splits, strict=True)])

    def attend_with_bias(
        self,
        query_THD: Tensor,
        key_THD: Tensor,
        value_THD: Tensor,
        bias_inputs_THX: Tensor,
        compute_bias: Callable[[Tensor], Tensor],
        dropout: float,
    ) -> Tensor:
        """Like `attend`, with a term added to the scaled scores.

        `compute_bias` maps `bias_inputs_THX`, arranged as (B, H, L, X), to that term's (B, H, L, L) tensor.
        """
        inputs = (query_THD, key_THD, value_THD, bias_inputs_THX)
        if query_THD.is_cpu:
            utterances = zip(*(x.split(self.lengths) for x in inputs), strict=True)
            return torch.cat(
                [_attend_batch([x[None] for x in item], compute_bias, dropout)[0] for item in utterances]
            )
        return self.attend_padded(inputs, compute_bias, dropout)

    def attend_padded(
        self, inputs: Sequence[Tensor], compute_bias: Callable[[Tensor], Tensor], dropout: float
    ) -> Tensor:
        """Compute `attend_with_bias` as one padded batch, which needs far fewer GPU kernel launches."""
        rows_T, is_padding_BL = self._padding
        batches = [
            x.new_zeros(is_padding_BL.numel(), *x.shape[1:])
            .index_copy_(0, rows_T, x)
            .unflatten(0, is_padding_BL.shape)
            for x in inputs
        ]
        output_BLHD = _attend_batch(batches, compute_bias, dropout, is_padding_BL)
        return output_BLHD.flatten(0, 1).index_select(0, rows_T)

    @cached_property
    def _padding(self) -> tuple[Tensor, Tensor]:
        """Each frame's row in a flattened (B, L) batch, and the mask of that batch's padding."""
        is_padding_BL = np.arange(max(self.lengths)) >= np.array(self.lengths)[:, None]
        return to_device(np.flatnonzero(~is_padding_BL), self._device), to_device(is_padding_BL, self._device)


def _attend_batch(
    inputs_BLHX: Sequence[Tensor],
    compute_bias: Callable[[Tensor], Tensor],
    dropout: float,
    is_padding_BL: Tensor | None = None,
) -> Tensor:
    """Flash attention accepts no bias, and the fused CPU kernel computes no gradient for one."""
    query, key, value, bias_inputs = (x.transpose(1, 2) for x in inputs_BLHX)
    scores_BHLL = (query * query.shape[-1] ** -0.5 @ key.mT).float() + compute_bias(bias_inputs)
    if is_padding_BL is not None:
        scores_BHLL = scores_BHLL.masked_fill_(is_padding_BL[:, None, None], -torch.inf)
    weights_BHLL = apply_dropout(scores_BHLL.softmax(-1), dropout)
    return (weights_BHLL.to(value.dtype) @ value).transpose(1, 2)


def _compute_attention(*qkv_THD: Tensor, dropout: float) -> Tensor:
    query, key, value = (x.transpose(0, 1) for x in qkv_THD)
    if dropout and query.is_cpu:  # The fused CPU kernel has no dropout.
        weights_HTT = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)
        return (apply_dropout(weights_HTT, dropout) @ value).transpose(0, 1)
    output_HTD = scaled_dot_product_attention(query[None], key[None], value[None], dropout_p=dropout)[0]
    return output_HTD.transpose(0, 1)
