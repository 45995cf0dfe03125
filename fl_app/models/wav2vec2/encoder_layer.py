"""One transformer layer over a pack. Axes: T frames of the pack, C channels, H heads, D head width.

The code before and after attention does not depend on utterance boundaries, so two compiled graphs serve
every layer and every pack. `layer` is always an encoder layer module of transformers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear

from fl_app.models.lora_linear import LoraLinear
from fl_app.models.ops.attention import Pack


def convert_linear_layers(layer: Any, convert: Callable[[torch.nn.Linear], torch.nn.Module]) -> None:
    """Fuse the QKV projections and apply `convert` to each linear module. The result cannot be trained."""
    attention, feed_forward = layer.attention, layer.feed_forward
    fused = torch.nn.Linear(1, 1)
    fused.weight, fused.bias = (torch.nn.Parameter(tensor, False) for tensor in _fuse_qkv(attention))
    del attention.q_proj, attention.k_proj, attention.v_proj
    attention.qkv_proj, attention.out_proj = convert(fused), convert(attention.out_proj)
    feed_forward.intermediate_dense = convert(feed_forward.intermediate_dense)
    feed_forward.output_dense = convert(feed_forward.output_dense)


def _fuse_qkv(attention: Any) -> tuple[Tensor, Tensor]:
    modules = (attention.q_proj, attention.k_proj, attention.v_proj)
    return torch.cat([module.weight for module in modules]), torch.cat([module.bias for module in modules])


def _project_qkv(layer: Any, x_TC: Tensor, norm_first: bool) -> tuple[Tensor, ...]:
    attention, x_TC = layer.attention, layer.layer_norm(x_TC) if norm_first else x_TC
    if isinstance(getattr(attention, "q_proj", None), LoraLinear):
        modules = (attention.q_proj, attention.k_proj, attention.v_proj)
        return tuple(module(x_TC).unflatten(1, (attention.num_heads, -1)) for module in modules)
    qkv = attention.qkv_proj(x_TC) if hasattr(attention, "qkv_proj") else linear(x_TC, *_fuse_qkv(attention))
    return qkv.unflatten(1, (3, attention.num_heads, -1)).unbind(1)


def _compute_output(layer: Any, x_TC: Tensor, attended_THD: Tensor, norm_first: bool) -> Tensor:
    x_TC = x_TC + layer.dropout(layer.attention.out_proj(attended_THD.flatten(1)))
    if not norm_first:
        x_TC = layer.layer_norm(x_TC)
        return layer.final_layer_norm(x_TC + layer.feed_forward(x_TC))
    x_TC = x_TC + layer.feed_forward(layer.final_layer_norm(x_TC))
    return x_TC if layer.adapter_layer is None else x_TC + layer.adapter_layer(x_TC)


@dataclass(frozen=True)
class PackedLayer:
    """The forward pass of any of a model's encoder layers, without padding."""

    norm_first: bool
    project_qkv: Callable[..., tuple[Tensor, ...]] = _project_qkv
    compute_output: Callable[..., Tensor] = _compute_output

    def __call__(self, layer: Any, x_TC: Tensor, pack: Pack) -> Tensor:
        query, key, value = self.project_qkv(layer, x_TC, self.norm_first)
        attended_THD = pack.attend(query, key, value, layer.attention.dropout if layer.training else 0)
        return self.compute_output(layer, x_TC, attended_THD, self.norm_first)

    def compile(self, backend: Any = "inductor") -> Self:
        """Return a copy that runs both halves through `torch.compile`."""
        build: Any = partial(torch.compile, dynamic=True, backend=backend)
        return replace(self, project_qkv=build(self.project_qkv), compute_output=build(self.compute_output))
