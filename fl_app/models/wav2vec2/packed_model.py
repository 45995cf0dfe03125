"""The modules of transformers' Wav2Vec2ForCTC, run without padding and split at the frozen prefix.

Axes: T frames of a pack, C channels, V tokens of the alphabet.
"""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Literal, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint as run_with_recomputation
from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.models.checkpoint import Checkpoint
from fl_app.models.ctc_model import CtcModel
from fl_app.models.delimiter_detection import detect_final_delimiter
from fl_app.models.device import to_device
from fl_app.models.family import TrainableLayers
from fl_app.models.hashing import hash_tensors
from fl_app.models.initialization import count_frozen_layers, select_prefix_tensors
from fl_app.models.masking import apply_masks
from fl_app.models.module_loading import assign_tensors
from fl_app.models.ops.attention import Pack
from fl_app.models.ops.bf16_linear import Bf16Linear
from fl_app.models.ops.dropout import install_cpu_dropout
from fl_app.models.ops.int8_linear import Int8Linear
from fl_app.models.ops.spec_augment import SpecAugmentMasks, draw_masks
from fl_app.models.wav2vec2.encoder_layer import PackedLayer, convert_linear_layers
from fl_app.models.wav2vec2.feature_encoder import FeatureEncoder

# cuDNN builds a plan for each input length, so on a GPU the length is rounded up to limit their number.
_CONVOLVED_FRAMES_MULTIPLE = {"cpu": 1, "cuda": 512}
_PREFIX_CONFIG_KEYS = (
    "conv_stride",
    "do_stable_layer_norm",
    "feat_extract_activation",
    "feat_extract_norm",
    "hidden_act",
    "layer_norm_eps",
    "num_attention_heads",
)


class PackedWav2Vec2(CtcModel):
    """The frozen prefix ends below the trainable `layers`, or after the convolutions if that is "all"."""

    min_sample_count = 1600  # The convolutions need 400.

    def __init__(self, checkpoint: Checkpoint, layers: TrainableLayers) -> None:
        super().__init__(checkpoint.alphabet)
        self._frozen_layer_count = count_frozen_layers(checkpoint, layers)
        self._trains_embedding = layers == "all"
        self._normalises_audio = checkpoint.normalises_audio

        self._module = self._load_module(_create_meta_module(checkpoint), checkpoint, layers)
        self._config, self._encoder = self._module.config, self._module.wav2vec2.encoder
        self._feature_encoder = FeatureEncoder(self._module.wav2vec2.feature_extractor)
        self.frame_s = self._feature_encoder.stride / SAMPLE_RATE_HZ
        self._inference_layer = self.training_layer = PackedLayer(self._config.do_stable_layer_norm)
        if self.device.type == "cpu":
            install_cpu_dropout(self._module)
        elif self.compute_dtype == torch.bfloat16:
            torch._dynamo.config.suppress_errors = True  # A host with no C compiler trains uncompiled.
            self.training_layer = self._inference_layer.compile()
        if not any(parameter.requires_grad for parameter in self._encoder.pos_conv_embed.parameters()):
            # Avoids recomputing the same weight norm for every utterance.
            parametrize.remove_parametrizations(self._encoder.pos_conv_embed.conv, "weight")
        self._frozen_tensors = select_prefix_tensors(checkpoint, layers)

    @cached_property
    def prefix_hash(self) -> str:
        config_values = [getattr(self._config, key) for key in _PREFIX_CONFIG_KEYS]
        context = [self._normalises_audio, str(self.compute_dtype), config_values]
        return hash_tensors(self._frozen_tensors, context=context)

    @override
    def count_frames(self, sample_count: int) -> int:
        return self._feature_encoder.count_frames(sample_count)

    @override
    def count_feature_bytes(self, sample_count: int) -> int:
        width = self._config.conv_dim[-1] if self._trains_embedding else self._config.hidden_size
        return self.count_frames(sample_count) * width * self._feature_dtype.itemsize

    @override
    @torch.no_grad()
    def compute_pack_features(self, waveforms: Sequence[np.ndarray]) -> Sequence[Tensor]:
        if self._normalises_audio:
            waveforms = [(x - x.mean()) / np.sqrt(x.var() + 1e-7) for x in waveforms]
        self._module.eval()
        pack = Pack([self.count_frames(len(waveform)) for waveform in waveforms], self.device)
        with self._enable_autocast():
            x_TC = torch.cat([self._feature_encoder(to_device(x, self.device)) for x in waveforms])
            if not self._trains_embedding:
                x_TC = self._add_positions(self._project(x_TC), pack)
                for layer in self._encoder.layers[: self._frozen_layer_count]:
                    x_TC = self._inference_layer(layer, x_TC, pack)
        return x_TC.to(self._feature_dtype).cpu().split(pack.lengths)

    @override
    def draw_regularization(
        self, frame_counts: Sequence[int], rng: np.random.Generator
    ) -> tuple[list[SpecAugmentMasks], set[int]]:
        dropped_layers = np.flatnonzero(rng.random(self._config.num_hidden_layers) < self._config.layerdrop)
        return [draw_masks(self._config, count, rng) for count in frame_counts], set(dropped_layers.tolist())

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
        x_TC = to_device(torch.cat(list(features)), self.device).float()
        layer = self._inference_layer if masks is None else self.training_layer
        run_layer = partial(run_with_recomputation, layer, use_reentrant=False) if recompute else layer
        with self._enable_autocast():
            if self._trains_embedding:
                x_TC = self._add_positions(self._apply_masks(self._project(x_TC), masks or (), pack), pack)
            else:
                x_TC = self._apply_masks(x_TC, masks or (), pack)
            for index in range(self._frozen_layer_count, self._config.num_hidden_layers):
                if index not in dropped_layers:
                    x_TC = run_layer(self._encoder.layers[index], x_TC, pack)
            if self._config.do_stable_layer_norm:
                x_TC = self._encoder.layer_norm(x_TC)
            logits_TV = self._module.lm_head(self._module.dropout(x_TC))
        return logits_TV.float().log_softmax(-1).split(pack.lengths)

    @override
    def detect_final_delimiter(self) -> bool:
        return detect_final_delimiter(self)

    @override
    def convert_for_inference(self, dtype: Literal["bf16", "int8"]) -> None:
        self._frozen_tensors = {}
        for layer in self._encoder.layers:
            convert_linear_layers(layer, Int8Linear if dtype == "int8" else Bf16Linear)

    def _project(self, x_TC: Tensor) -> Tensor:
        return self._module.wav2vec2.feature_projection(x_TC)[0].float()

    def _apply_masks(self, x_TC: Tensor, masks: Sequence[SpecAugmentMasks], pack: Pack) -> Tensor:
        mask_embedding = getattr(self._module.wav2vec2, "masked_spec_embed", None)
        return apply_masks(x_TC, masks, pack.lengths, mask_embedding)

    def _add_positions(self, x_TC: Tensor, pack: Pack) -> Tensor:
        # Half a kernel of zeros between utterances gives each the padding that it would have alone.
        gap = self._config.num_conv_pos_embeddings // 2
        shifts = np.repeat(np.arange(len(pack.lengths)) * gap, pack.lengths)
        rows_T = to_device(np.arange(len(x_TC)) + shifts, self.device)
        length = len(x_TC) + int(shifts[-1])
        length += -length % _CONVOLVED_FRAMES_MULTIPLE[self.device.type]
        padded = x_TC.new_zeros(length, x_TC.shape[1]).index_copy(0, rows_T, x_TC)
        x_TC = x_TC + self._encoder.pos_conv_embed(padded[None])[0].index_select(0, rows_T)
        if not self._config.do_stable_layer_norm:
            x_TC = self._encoder.layer_norm(x_TC)
        return self._encoder.dropout(x_TC)


def build_module(checkpoint: Checkpoint) -> Wav2Vec2ForCTC:
    """Build the transformers module, with frozen parameters that alias the checkpoint's arrays."""
    return assign_tensors(_create_meta_module(checkpoint), checkpoint)


def _create_meta_module(checkpoint: Checkpoint) -> Wav2Vec2ForCTC:
    config = Wav2Vec2Config.from_dict(checkpoint.to_json_files()["config.json"], attn_implementation="eager")
    with torch.device("meta"):
        return Wav2Vec2ForCTC(config)
