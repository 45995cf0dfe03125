"""The modules of transformers' ParakeetForCTC, run without padding and split at the frozen prefix.

Axes: T frames of a pack, C channels, P relative positions, V tokens of the alphabet.
"""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any, Literal, override

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint as run_with_recomputation
from transformers import ParakeetCTCConfig, ParakeetForCTC

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.models.checkpoint import Checkpoint
from fl_app.models.ctc_model import CtcModel
from fl_app.models.device import to_device
from fl_app.models.family import TrainableLayers
from fl_app.models.hashing import hash_tensors
from fl_app.models.initialization import count_frozen_layers, select_prefix_tensors
from fl_app.models.masking import apply_masks
from fl_app.models.ops.attention import Pack
from fl_app.models.ops.bf16_linear import Bf16Linear
from fl_app.models.ops.convolution import apply_pointwise
from fl_app.models.ops.dropout import apply_dropout
from fl_app.models.ops.rotated_int8_linear import RotatedInt8Linear
from fl_app.models.ops.spec_augment import SpecAugmentMasks, draw_span_mask
from fl_app.models.parakeet.encoder_layer import (
    PackedLayer,
    convert_linear_layers,
    encode_positions,
)
from fl_app.models.parakeet.subsampling import Subsampler

_PREFIX_CONFIG_KEYS = ("hidden_act", "num_attention_heads", "scale_input", "subsampler_hidden_act")
_MASK_SPAN_FRAMES, _MASK_SPAN_CHANNELS = 3, 10
_INT8_PACK_S = 30.0  # At 12.5 frames a second, one short clip is too few rows for a fast matrix product.
_STORED_POSITION_FRAMES = 288  # 23 s, which covers the longest chunk that the recogniser produces.


class PackedParakeet(CtcModel):
    """The frozen prefix is the log-mel features, the subsampling and the blocks below `layers`."""

    min_sample_count = 1600

    def __init__(self, checkpoint: Checkpoint, layers: TrainableLayers) -> None:
        super().__init__(checkpoint.alphabet)
        self._frozen_layer_count = count_frozen_layers(checkpoint, layers)
        self._module: Any = self._load_module(create_meta_module(checkpoint), checkpoint, layers)
        self._config, self._encoder = self._module.config.encoder_config, self._module.encoder
        self._subsampler = Subsampler(self._encoder.subsampling, self._config, self.device)
        self.frame_s = self._subsampler.stride_samples / SAMPLE_RATE_HZ
        self._inference_layer = self.training_layer = PackedLayer()
        if self.device.type == "cuda" and self.compute_dtype == torch.bfloat16:
            torch._dynamo.config.suppress_errors = True  # A host with no C compiler trains uncompiled.
            self.training_layer = self._inference_layer.compile()
        self._prefix_tensors = select_prefix_tensors(checkpoint, layers)

    @cached_property
    def prefix_hash(self) -> str:
        config_values = [getattr(self._config, key, None) for key in _PREFIX_CONFIG_KEYS]
        return hash_tensors(self._prefix_tensors, context=[str(self.compute_dtype), config_values])

    @override
    def count_frames(self, sample_count: int) -> int:
        return self._subsampler.count_frames(sample_count)

    @override
    def count_feature_bytes(self, sample_count: int) -> int:
        return self.count_frames(sample_count) * self._config.hidden_size * self._feature_dtype.itemsize

    @override
    @torch.no_grad()
    def compute_pack_features(self, waveforms: Sequence[np.ndarray]) -> Sequence[Tensor]:
        self._set_training(False)
        pack = Pack([self.count_frames(len(waveform)) for waveform in waveforms], self.device)
        with self._enable_autocast():
            x_TC = self._subsample(waveforms, pack).float() * self._encoder.input_scale
            positions_PC = self._encode_positions(max(pack.lengths))
            for layer in self._encoder.layers[: self._frozen_layer_count]:
                x_TC = self._inference_layer(layer, x_TC, pack, positions_PC)
        return x_TC.to(self._feature_dtype).cpu().split(pack.lengths)

    @override
    def draw_regularization(
        self, frame_counts: Sequence[int], rng: np.random.Generator
    ) -> tuple[list[SpecAugmentMasks], set[int]]:
        config = self._config
        dropped_layers = np.flatnonzero(rng.random(config.num_hidden_layers) < config.layerdrop)
        masks = [
            SpecAugmentMasks(
                draw_span_mask(count, getattr(config, "mask_time_prob", 0), _MASK_SPAN_FRAMES, 0, rng),
                draw_span_mask(
                    config.hidden_size, getattr(config, "mask_feature_prob", 0), _MASK_SPAN_CHANNELS, 0, rng
                ),
            )
            for count in frame_counts
        ]
        return masks, set(dropped_layers.tolist())

    @override
    def compute_log_probs(
        self,
        features: Sequence[Tensor],
        masks: Sequence[SpecAugmentMasks] | None = None,
        dropped_layers: Collection[int] = (),
        recompute: bool = False,
    ) -> Sequence[Tensor]:
        self._set_training(masks is not None)
        pack = Pack(list(map(len, features)), self.device)
        x_TC = to_device(torch.cat(list(features)), self.device).float()
        layer, positions_PC = self._inference_layer, self._encode_positions(max(pack.lengths))
        if masks is not None:
            layer, x_TC = self.training_layer, apply_masks(x_TC, masks, pack.lengths, None)
            x_TC = apply_dropout(x_TC, 0 if self._frozen_layer_count else self._config.dropout)
            positions_PC = apply_dropout(positions_PC, self._config.dropout_positions)
        run_layer = partial(run_with_recomputation, layer, use_reentrant=False) if recompute else layer
        with self._enable_autocast():
            for index in range(self._frozen_layer_count, self._config.num_hidden_layers):
                if index not in dropped_layers:
                    x_TC = run_layer(self._encoder.layers[index], x_TC, pack, positions_PC)
            parts = x_TC.split(pack.lengths) if self.cpu_pack_s else [x_TC]  # See `_subsample`.
            logits_TV = torch.cat([apply_pointwise(self._module.ctc_head, part) for part in parts])
        return logits_TV.float().log_softmax(-1).split(pack.lengths)

    @override
    def detect_final_delimiter(self) -> bool:
        return False  # A subword marks the start of a word, so nothing follows the last one.

    @override
    def convert_for_inference(self, dtype: Literal["bf16", "int8"]) -> None:
        self._prefix_tensors = {}
        positions_PC = self._encode_positions(_STORED_POSITION_FRAMES)
        for layer in self._encoder.layers:
            convert_linear_layers(layer, RotatedInt8Linear if dtype == "int8" else Bf16Linear, positions_PC)
        if dtype == "int8":  # Integer products are exact, so packing does not change them.
            self.cpu_pack_s = _INT8_PACK_S

    def _subsample(self, waveforms: Sequence[np.ndarray], pack: Pack) -> Tensor:
        if self.device.type != "cpu":
            return self._subsampler(waveforms, pack)
        # The rounding of an fp32 matrix product depends on its row count, so each utterance runs alone.
        packs = (Pack([length], self.device) for length in pack.lengths)
        return torch.cat([self._subsampler([x], item) for x, item in zip(waveforms, packs, strict=True)])

    def _set_training(self, is_training: bool) -> None:
        if self._module.training != is_training:  # `train` visits about 800 modules.
            self._module.train(is_training)

    def _encode_positions(self, frame_count: int) -> Tensor:
        return encode_positions(frame_count, self._config.hidden_size, self.device)


def create_meta_module(checkpoint: Checkpoint) -> ParakeetForCTC:
    """Build the transformers module without weights."""
    config = ParakeetCTCConfig.from_dict(
        checkpoint.to_json_files()["config.json"], attn_implementation="eager"
    )
    with torch.device("meta"):
        module = ParakeetForCTC(config)
    del module.encoder.encode_positions  # Its buffer is not stored in the checkpoint.
    return module
