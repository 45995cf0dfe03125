"""One Conformer layer over a pack. `layer` is always a Wav2Vec2BertEncoderLayer of transformers.

Axes: T frames of the pack, C channels, B utterances, H heads, D head width, L frames of an utterance,
P clipped relative positions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import glu, linear

from fl_app.models.ops.attention import Pack
from fl_app.models.ops.convolution import apply_pointwise, convolve_depthwise, view_as_linear

_MASKED_SCORE = -1e4  # Its softmax weight is exactly 0, and it is finite in fp16.


def run_layer(layer: Any, x_TC: Tensor, is_valid_T1: Tensor, pack: Pack) -> Tensor:
    """Return the layer's output. Frames that are false in `is_valid_T1` do not affect the others."""
    x_TC = x_TC.add(layer.ffn1(layer.ffn1_layer_norm(x_TC)), alpha=0.5)
    attended_TC = _attend(layer.self_attn, layer.self_attn_layer_norm(x_TC), is_valid_T1, pack)
    x_TC = x_TC + layer.self_attn_dropout(attended_TC)
    x_TC = x_TC + _convolve(layer.conv_module, x_TC, is_valid_T1, pack)
    return layer.final_layer_norm(x_TC.add(layer.ffn2(layer.ffn2_layer_norm(x_TC)), alpha=0.5))


def convert_linear_layers(layer: Any, convert: Callable[[torch.nn.Linear], torch.nn.Module]) -> None:
    """Apply `convert` to each linear module and pointwise convolution. The result cannot be trained."""
    for name, module in list(layer.named_modules()):
        if isinstance(module, torch.nn.Linear):
            layer.set_submodule(name, convert(module))
        elif ".pointwise_conv" in name:
            layer.set_submodule(name, convert(view_as_linear(module)))


def _attend(attention: Any, x_TC: Tensor, is_valid_T1: Tensor, pack: Pack) -> Tensor:
    query_THD, key_THD, value_THD = (
        projection(x_TC).unflatten(1, (attention.num_heads, -1))
        for projection in (attention.linear_q, attention.linear_k, attention.linear_v)
    )
    # Scoring each distinct position once avoids the (L, L, D) embedding that transformers builds.
    scores_THP = linear(query_THD, attention.distance_embedding.weight * attention.head_size**-0.5)
    key_mask_TH1 = (~is_valid_T1[:, None] * _MASKED_SCORE).to(scores_THP).expand(-1, attention.num_heads, -1)
    bias_inputs = torch.cat([scores_THP, key_mask_TH1], -1)
    compute_bias = partial(_compute_bias, attention)
    dropout = attention.dropout.p if attention.training else 0
    attended_THD = pack.attend_with_bias(query_THD, key_THD, value_THD, bias_inputs, compute_bias, dropout)
    return attention.linear_out(attended_THD.flatten(1))


def _compute_bias(attention: Any, inputs_BHLP: Tensor) -> Tensor:
    """`inputs_BHLP` holds the position scores of each frame as a query, followed by its mask as a key."""
    left, right = attention.left_max_position_embeddings, attention.right_max_position_embeddings
    frames_L = torch.arange(inputs_BHLP.shape[2], device=inputs_BHLP.device)
    positions_LL = (frames_L - frames_L[:, None]).clamp(-left, right) + left
    scores_BHLL = inputs_BHLP.gather(-1, positions_LL.expand(*inputs_BHLP.shape[:2], -1, -1))
    return scores_BHLL + inputs_BHLP[..., -1:].mT.detach()


def _convolve(module: Any, x_TC: Tensor, is_valid_T1: Tensor, pack: Pack) -> Tensor:
    x_TC = glu(apply_pointwise(module.pointwise_conv1, module.layer_norm(x_TC) * is_valid_T1))
    x_TC = module.depthwise_layer_norm(convolve_depthwise(x_TC, module.depthwise_conv, pack, causal=True))
    return module.dropout(apply_pointwise(module.pointwise_conv2, module.activation(x_TC)))
