"""The frozen convolutions, as matrix products. Axes: T time steps, C channels, K kernel taps.

Time-major products need no transposes and, unlike cuDNN, no new plan for each clip length.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

# On a CPU a chunk stays in the cache from layer to layer. On a GPU the limit only bounds memory.
_CHUNK_FRAMES = {"cpu": 100, "cuda": 1500}


class FeatureEncoder:
    """Runs `module`, the Wav2Vec2FeatureEncoder of transformers, in chunks."""

    def __init__(self, module: Any) -> None:
        self._layers = list(module.conv_layers)
        self._weights = [layer.conv.weight.transpose(1, 2).flatten(1) for layer in self._layers]
        self.stride, self._receptive_field = 1, 1  # In samples.
        for layer in self._layers:
            self._receptive_field += (layer.conv.kernel_size[0] - 1) * self.stride
            self.stride *= layer.conv.stride[0]

    def count_frames(self, sample_count: int) -> int:
        """Return the number of output frames for `sample_count` audio samples."""
        return max(0, (sample_count - self._receptive_field) // self.stride + 1)

    def __call__(self, waveform_T: Tensor) -> Tensor:
        """Encode a single utterance: a group norm over a pack would mix utterances."""
        first_layer, frame_count = self._fold_group_norm(waveform_T), _CHUNK_FRAMES[waveform_T.device.type]
        chunks = (
            waveform_T[frame * self.stride : (frame + frame_count - 1) * self.stride + self._receptive_field]
            for frame in range(0, self.count_frames(len(waveform_T)), frame_count)
        )
        return torch.cat([self._convolve(chunk[:, None], *first_layer) for chunk in chunks])

    def _fold_group_norm(self, waveform_T: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the first layer's weight and bias, with any group norm folded in to decouple the chunks."""
        layer, weight_CK = self._layers[0], self._weights[0]
        if not isinstance(norm := layer.layer_norm, torch.nn.GroupNorm):
            return weight_CK, layer.conv.bias
        # The layer is linear, so its output's mean and variance follow from those of its input windows.
        windows_TK, weight_CK = _extract_windows(layer, waveform_T.double()[:, None]), weight_CK.double()
        mean_K = windows_TK.mean(0)
        centred_TK = windows_TK - mean_K
        variance_C = (weight_CK @ (centred_TK.T @ centred_TK / len(centred_TK)) * weight_CK).sum(1)
        weight_CK = weight_CK * (norm.weight / (variance_C + norm.eps).sqrt())[:, None]
        return weight_CK.float(), (norm.bias - weight_CK @ mean_K).float()

    def _convolve(self, x_TC: Tensor, first_weight: Tensor, first_bias: Tensor | None) -> Tensor:
        for index, (layer, weight) in enumerate(zip(self._layers, self._weights, strict=True)):
            parameters = (weight, layer.conv.bias) if index else (first_weight, first_bias)
            x_TC = linear(_extract_windows(layer, x_TC), *parameters)
            if isinstance(getattr(layer, "layer_norm", None), torch.nn.LayerNorm):
                x_TC = layer.layer_norm(x_TC)
            x_TC = layer.activation(x_TC)
        return x_TC


def _extract_windows(layer: Any, x_TC: Tensor) -> Tensor:
    width = x_TC.shape[1]
    return x_TC.flatten().unfold(0, layer.conv.kernel_size[0] * width, layer.conv.stride[0] * width)
