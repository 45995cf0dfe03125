"""The modules of transformers' Wav2Vec2BertForCTC, run without padding and split at the frozen prefix.

Axes: T frames of a pack, C channels, V tokens of the alphabet.

transformers pads an odd number of filterbank windows, and masks the last frame. That frame is excluded from
the loss, but the adapter reads it and `pipeline` decodes it. To give the same results, the features keep
it, and their last channel is the attention mask.
"""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Literal, override

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint as run_with_recomputation
from transformers import Wav2Vec2BertConfig, Wav2Vec2BertForCTC

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.models.checkpoint import Checkpoint
from fl_app.models.ctc_model import CtcModel
from fl_app.models.delimiter_detection import detect_final_delimiter
from fl_app.models.device import to_device
from fl_app.models.family import TrainableLayers
from fl_app.models.hashing import hash_tensors
from fl_app.models.initialization import count_frozen_layers, select_prefix_tensors
from fl_app.models.masking import apply_masks
from fl_app.models.ops.attention import Pack
from fl_app.models.ops.bf16_linear import Bf16Linear
from fl_app.models.ops.dropout import install_cpu_dropout
from fl_app.models.ops.int8_linear import Int8Linear
from fl_app.models.ops.spec_augment import SpecAugmentMasks, draw_masks
from fl_app.models.w2v_bert.encoder_layer import convert_linear_layers, run_layer
from fl_app.models.w2v_bert.filterbank import HOP_SAMPLES, WINDOWS_PER_FRAME, Filterbank, count_windows

_PREFIX_CONFIG_KEYS = (
    "model_type",
    "hidden_act",
    "layer_norm_eps",
    "left_max_position_embeddings",
    "num_attention_heads",
)


class PackedW2vBert(CtcModel):
    """The frozen prefix ends below the trainable `layers`, or after the filterbank if that is "all"."""

    min_sample_count = 1600  # A frame needs 560.

    def __init__(self, checkpoint: Checkpoint, layers: TrainableLayers) -> None:
        super().__init__(checkpoint.alphabet)
        self._frozen_layer_count = count_frozen_layers(checkpoint, layers)
        self._trains_embedding = layers == "all"
        self._module = self._load_module(create_meta_module(checkpoint), checkpoint, layers)
        self._config, self._base = self._module.config, self._module.wav2vec2_bert
        self._filterbank = Filterbank(self.device)
        self._adapter_layer_count = self._config.num_adapter_layers if self._base.adapter else 0
        self._subsampling = self._config.adapter_stride**self._adapter_layer_count
        self.frame_s = self._subsampling * WINDOWS_PER_FRAME * HOP_SAMPLES / SAMPLE_RATE_HZ
        if self._base.adapter:
            self._base.adapter.layerdrop = 0  # Dropping one of its layers would change the frame rate.
        if self.device.type == "cpu":
            install_cpu_dropout(self._module)
        self._frozen_tensors = select_prefix_tensors(checkpoint, layers)

    @cached_property
    def prefix_hash(self) -> str:
        config_values = [getattr(self._config, key) for key in _PREFIX_CONFIG_KEYS]
        return hash_tensors(self._frozen_tensors, context=[str(self.compute_dtype), config_values])

    @override
    def count_frames(self, sample_count: int) -> int:
        return self._subsample(count_windows(sample_count) // WINDOWS_PER_FRAME)

    @override
    def count_feature_bytes(self, sample_count: int) -> int:
        config = self._config
        width = config.feature_projection_input_dim if self._trains_embedding else config.hidden_size
        frame_count = -(-count_windows(sample_count) // WINDOWS_PER_FRAME)
        return frame_count * (width + 1) * self._feature_dtype.itemsize

    @override
    @torch.no_grad()
    def compute_pack_features(self, waveforms: Sequence[np.ndarray]) -> Sequence[Tensor]:
        self._module.eval()
        inputs = list(map(self._filterbank, waveforms))
        pack, x_TC = Pack(list(map(len, inputs)), self.device), torch.cat(inputs)
        attention_masks = [
            np.arange(length) < count_windows(len(waveform)) // WINDOWS_PER_FRAME
            for length, waveform in zip(pack.lengths, waveforms, strict=True)
        ]
        is_valid_T1 = to_device(np.concatenate(attention_masks)[:, None], self.device)
        if not self._trains_embedding:
            with self._enable_autocast():
                x_TC = self._project(x_TC) * is_valid_T1
                for layer in self._base.encoder.layers[: self._frozen_layer_count]:
                    x_TC = run_layer(layer, x_TC, is_valid_T1, pack)
        return torch.cat([x_TC, is_valid_T1], 1).to(self._feature_dtype).cpu().split(pack.lengths)

    @override
    def draw_regularization(
        self, frame_counts: Sequence[int], rng: np.random.Generator
    ) -> tuple[list[SpecAugmentMasks], set[int]]:
        dropped_layers = np.flatnonzero(rng.random(self._config.num_hidden_layers) < self._config.layerdrop)
        masks = [draw_masks(self._config, count * self._subsampling, rng) for count in frame_counts]
        return masks, set(dropped_layers.tolist())

    @override
    def compute_log_probs(
        self,
        features: Sequence[Tensor],
        masks: Sequence[SpecAugmentMasks] | None = None,
        dropped_layers: Collection[int] = (),
        recompute: bool = False,
    ) -> Sequence[Tensor]:
        self._module.train(masks is not None)
        pack = Pack(list(map(len, features)), self.device)
        features_TC = to_device(torch.cat(list(features)), self.device)
        x_TC, is_valid_T1 = features_TC[:, :-1].float(), features_TC[:, -1:].bool()
        run = partial(run_with_recomputation, run_layer, use_reentrant=False) if recompute else run_layer
        with self._enable_autocast():
            if self._trains_embedding:
                x_TC = self._project(x_TC)
            if masks:
                resized_masks = list(map(_resize_frame_mask, masks, pack.lengths))
                mask_embedding = getattr(self._base, "masked_spec_embed", None)
                x_TC = apply_masks(x_TC, resized_masks, pack.lengths, mask_embedding)
            if self._trains_embedding:
                x_TC = self._base.encoder.dropout(x_TC * is_valid_T1)
            for index in range(self._frozen_layer_count, self._config.num_hidden_layers):
                if index not in dropped_layers:
                    x_TC = run(self._base.encoder.layers[index], x_TC, is_valid_T1, pack)
            x_TC, lengths = self._run_adapter(x_TC, is_valid_T1, pack)
            logits_TV = self._module.lm_head(self._module.dropout(x_TC))
        log_probs = logits_TV.float().log_softmax(-1).split(lengths)
        if masks is None:
            return log_probs
        valid_counts = (self._subsample(int(item[:, -1].count_nonzero())) for item in features)
        return [item[:count] for item, count in zip(log_probs, valid_counts, strict=True)]

    @override
    def detect_final_delimiter(self) -> bool:
        return detect_final_delimiter(self)

    @override
    def convert_for_inference(self, dtype: Literal["bf16", "int8"]) -> None:
        self._frozen_tensors = {}
        for layer in self._base.encoder.layers:
            convert_linear_layers(layer, Int8Linear if dtype == "int8" else Bf16Linear)

    def _project(self, x_TC: Tensor) -> Tensor:
        return self._base.feature_projection(x_TC)[0].float()

    def _run_adapter(self, x_TC: Tensor, is_valid_T1: Tensor, pack: Pack) -> tuple[Tensor, list[int]]:
        """Apply the down-sampling adapter, if there is one. Return the frames and each utterance's length."""
        if self._base.intermediate_ffn:
            x_TC = x_TC + 0.5 * self._base.intermediate_ffn(x_TC)
        if not self._base.adapter:
            return x_TC, pack.lengths
        # Each utterance runs alone: its convolutions would read the padding of a batch.
        outputs = [
            self._base.adapter(x[None], attention_mask=is_valid.T)[0]
            for x, is_valid in zip(x_TC.split(pack.lengths), is_valid_T1.split(pack.lengths), strict=True)
        ]
        return torch.cat(outputs), list(map(len, outputs))

    def _subsample(self, frame_count: int) -> int:
        kernel_size, stride = self._config.adapter_kernel_size, self._config.adapter_stride
        for _ in range(self._adapter_layer_count if frame_count else 0):
            frame_count = (frame_count + 2 * (kernel_size // 2) - kernel_size) // stride + 1
        return frame_count


def create_meta_module(checkpoint: Checkpoint) -> Wav2Vec2BertForCTC:
    """Build the transformers module of `checkpoint` without allocating its tensors."""
    config_json = checkpoint.to_json_files()["config.json"]
    with torch.device("meta"):
        return Wav2Vec2BertForCTC(Wav2Vec2BertConfig.from_dict(config_json, attn_implementation="eager"))


def _resize_frame_mask(masks: SpecAugmentMasks, length: int) -> SpecAugmentMasks:
    """The mask's length was derived from the number of output frames, which omits the padded frame."""
    if masks.frames is None:
        return masks
    return masks._replace(frames=np.pad(masks.frames[:length], (0, max(0, length - len(masks.frames)))))
