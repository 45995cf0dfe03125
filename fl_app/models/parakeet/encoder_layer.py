"""One Conformer block over a pack. `layer` is always a ParakeetEncoderBlock of transformers.

Axes: T frames of the pack, C channels, H heads, D head width, B utterances, L frames of the longest of them,
P relative positions. The code around attention and the depthwise convolution does not depend on utterance
boundaries, so three compiled graphs serve every layer and every pack.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, glu

from fl_app.models.ops.attention import Pack
from fl_app.models.ops.convolution import apply_pointwise, convolve_depthwise, view_as_linear
from fl_app.models.ops.dropout import apply_dropout


def encode_positions(frame_count: int, width: int, device: torch.device) -> Tensor:
    """Return the (P, C) sinusoids of the distances from `frame_count` - 1 down to -`frame_count`."""
    frequencies = 1 / 10_000 ** (torch.arange(0, width, 2, dtype=torch.float32, device=device) / width)
    angles = torch.arange(frame_count - 1, -frame_count - 1, -1, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def convert_linear_layers(
    layer: Any, convert: Callable[[nn.Linear], nn.Module], positions_PC: Tensor
) -> None:
    """Fuse the QKV projections, apply `convert` to each matrix, and store the projected `positions_PC`."""
    attention, convolution = layer.self_attn, layer.conv
    projections = (attention.q_proj, attention.k_proj, attention.v_proj)
    fused = nn.Linear(1, 1, bias=False)
    fused.weight = nn.Parameter(torch.cat([module.weight for module in projections]), requires_grad=False)
    if attention.q_proj.bias is not None:
        fused.bias = nn.Parameter(torch.cat([module.bias for module in projections]), requires_grad=False)
    del attention.q_proj, attention.k_proj, attention.v_proj
    attention.qkv_proj, attention.o_proj = convert(fused), convert(attention.o_proj)
    attention.stored_keys_PC = attention.relative_k_proj(positions_PC)
    convolution.pointwise_conv1 = convert(view_as_linear(convolution.pointwise_conv1))
    convolution.pointwise_conv2 = convert(view_as_linear(convolution.pointwise_conv2))
    for module in (layer.feed_forward1, layer.feed_forward2):
        module.linear1, module.linear2 = convert(module.linear1), convert(module.linear2)


def _add_feed_forward(module: Any, norm: nn.Module, x_TC: Tensor) -> Tensor:
    hidden = module.activation(module.linear1(norm(x_TC)))
    hidden = apply_dropout(hidden, module.activation_dropout if module.training else 0)
    return torch.add(x_TC, module.linear2(hidden), alpha=0.5)


def _run_before_attention(layer: Any, x_TC: Tensor) -> tuple[Tensor, ...]:
    x_TC = _add_feed_forward(layer.feed_forward1, layer.norm_feed_forward1, x_TC)
    attention, normalised_TC = layer.self_attn, layer.norm_self_att(x_TC)
    if hasattr(attention, "qkv_proj"):
        qkv = attention.qkv_proj(normalised_TC).chunk(3, 1)
    else:
        qkv = [module(normalised_TC) for module in (attention.q_proj, attention.k_proj, attention.v_proj)]
    query, key, value = (x.unflatten(1, (-1, attention.head_dim)) for x in qkv)
    position_query = (query + attention.bias_v) * attention.scaling
    return x_TC, (query + attention.bias_u).to(key.dtype), key, value, position_query.to(key.dtype)


def _run_before_convolution(layer: Any, x_TC: Tensor, attended_THD: Tensor) -> tuple[Tensor, Tensor]:
    x_TC = x_TC + layer.self_attn.o_proj(attended_THD.flatten(1))
    return x_TC, glu(apply_pointwise(layer.conv.pointwise_conv1, layer.norm_conv(x_TC)))


def _run_after_convolution(layer: Any, x_TC: Tensor, convolved_TC: Tensor) -> Tensor:
    norm = layer.conv.norm  # It always uses its stored statistics, so no utterance affects another.
    hidden = batch_norm(convolved_TC.float(), norm.running_mean, norm.running_var, norm.weight, norm.bias)
    x_TC = x_TC + apply_pointwise(layer.conv.pointwise_conv2, layer.conv.activation(hidden))
    return layer.norm_out(_add_feed_forward(layer.feed_forward2, layer.norm_feed_forward2, x_TC))


def _project_positions(attention: Any, positions_PC: Tensor) -> Tensor:
    keys_PC = getattr(attention, "stored_keys_PC", None)
    if keys_PC is None or len(keys_PC) < len(positions_PC):
        keys_PC = attention.relative_k_proj(positions_PC)
    return keys_PC.unflatten(1, (-1, attention.head_dim)).permute(1, 2, 0)


def _score_positions(keys_HDP: Tensor, query_BHLD: Tensor) -> Tensor:
    length, centre = query_BHLD.shape[2], keys_HDP.shape[2] // 2
    scores_BHLP = query_BHLD @ keys_HDP[:, :, centre - length : centre + length]
    # Query i and key j are at column length - 1 - i + j. Rows that are one element shorter align these.
    shifted = scores_BHLP.flatten(2)[:, :, length - 1 : -1].unflatten(2, (length, -1))
    return shifted[..., :length]


@dataclass(frozen=True)
class PackedLayer:
    """The forward pass of any of a model's blocks, without padding."""

    run_before_attention: Callable[..., tuple[Tensor, ...]] = _run_before_attention
    run_before_convolution: Callable[..., tuple[Tensor, Tensor]] = _run_before_convolution
    run_after_convolution: Callable[..., Tensor] = _run_after_convolution

    def __call__(self, layer: Any, x_TC: Tensor, pack: Pack, positions_PC: Tensor) -> Tensor:
        x_TC, query, key, value, position_query = self.run_before_attention(layer, x_TC)
        compute_bias = partial(_score_positions, _project_positions(layer.self_attn, positions_PC))
        dropout = layer.self_attn.attention_dropout if layer.training else 0
        attended_THD = pack.attend_with_bias(query, key, value, position_query, compute_bias, dropout)
        x_TC, gated_TC = self.run_before_convolution(layer, x_TC, attended_THD)
        convolved_TC = convolve_depthwise(gated_TC, layer.conv.depthwise_conv, pack)
        return self.run_after_convolution(layer, x_TC, convolved_TC)

    def compile(self, backend: Any = "inductor") -> Self:
        """Return a copy that runs its three functions through `torch.compile`."""
        build: Any = partial(torch.compile, dynamic=True, backend=backend)
        return replace(self, **{name: build(function) for name, function in vars(self).items()})
