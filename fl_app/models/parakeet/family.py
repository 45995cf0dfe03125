"""The files and tensors of Parakeet CTC."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import numpy as np

from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.family import ModelFamily, Regularization, TrainableLayers
from fl_app.models.initialization import count_frozen_layers
from fl_app.models.model_files import CheckpointError, read_feature_extractor_config
from fl_app.models.subword_alphabet import SubwordAlphabet, read_subword_alphabet

if TYPE_CHECKING:
    from fl_app.models.ctc_model import CtcModel

HEAD_WEIGHT, HEAD_BIAS = "ctc_head.weight", "ctc_head.bias"
HOP_SAMPLES, FFT_SAMPLES, WINDOW_SAMPLES, PREEMPHASIS = 160, 512, 400, 0.97
_EXTRACTOR_SETTINGS = {
    "sampling_rate": 16_000,
    "hop_length": HOP_SAMPLES,
    "n_fft": FFT_SAMPLES,
    "win_length": WINDOW_SAMPLES,
    "preemphasis": PREEMPHASIS,
}
_SUBSAMPLING_SETTINGS = {"subsampling_conv_kernel_size": 3, "subsampling_conv_stride": 2}


class ParakeetFamily(ModelFamily):
    """Convolutional subsampling, which is never trained, Conformer blocks and a subword CTC head."""

    head_weight_name = HEAD_WEIGHT

    @override
    def check_config(self, directory: Path, config: dict[str, Any]) -> None:
        if not isinstance(encoder_config := config.get("encoder_config"), dict):
            raise CheckpointError(f"{directory}: expected `encoder_config` in config.json to be an object.")
        actual = {"feature_size": 80} | read_feature_extractor_config(directory) | encoder_config
        for key, expected in (_get_extractor_settings(config) | _SUBSAMPLING_SETTINGS).items():
            if actual.get(key, expected) != expected:
                raise CheckpointError(f"{directory}: expected `{key}` to be {expected}, found {actual[key]}.")

    @override
    def rename_tensors(self, tensors: Tensors) -> Tensors:
        return tensors

    @override
    def read_tokenizer(self, directory: Path, checkpoint: Checkpoint, detect_blank: bool) -> Checkpoint:
        alphabet = read_subword_alphabet(directory, checkpoint.config, len(checkpoint.tensors[HEAD_WEIGHT]))
        return replace(checkpoint, alphabet=alphabet)

    @override
    def build_json_files(self, checkpoint: Checkpoint) -> dict[str, dict[str, Any]]:
        return _get_alphabet(checkpoint).to_json_files() | {
            "config.json": checkpoint.config | {"architectures": ["ParakeetForCTC"]},
            "preprocessor_config.json": {
                "feature_extractor_type": "ParakeetFeatureExtractor",
                "processor_class": "ParakeetProcessor",
                "return_attention_mask": True,
                **_get_extractor_settings(checkpoint.config),
            },
        }

    @override
    def initialize(self, checkpoint: Checkpoint, rates: Regularization | None, seed: int) -> Checkpoint:
        token_count, tensors = len(_get_alphabet(checkpoint).tokens), dict(checkpoint.tensors)
        for name in (HEAD_WEIGHT, HEAD_BIAS):
            if new_row_count := token_count - len(rows := tensors[name]):
                # The mean row's logit is never the largest, so greedy transcripts are unchanged.
                mean_row = rows.mean(0, np.float64, keepdims=True).astype(np.float32)
                tensors[name] = np.concatenate([rows, mean_row.repeat(new_row_count, 0)])
        config = apply_rates(checkpoint.config, rates) if rates else checkpoint.config
        return replace(checkpoint, config=config, tensors=tensors)

    @override
    def count_layers(self, config: dict[str, Any]) -> int:
        return config["encoder_config"].get("num_hidden_layers", 24)

    @override
    def list_frozen_prefixes(self, checkpoint: Checkpoint, layers: TrainableLayers) -> tuple[str, ...]:
        indices = range(count_frozen_layers(checkpoint, layers))
        return "encoder.subsampling.", *(f"encoder.layers.{index}." for index in indices)

    @override
    def load_model(self, checkpoint: Checkpoint, layers: TrainableLayers) -> "CtcModel":
        from fl_app.models.parakeet.packed_model import PackedParakeet

        return PackedParakeet(checkpoint, layers)

    @override
    def check_architecture(self, checkpoint: Checkpoint) -> None:
        from fl_app.models.module_loading import assign_tensors
        from fl_app.models.parakeet.packed_model import create_meta_module

        assign_tensors(create_meta_module(checkpoint), checkpoint)


def apply_rates(config: dict[str, Any], rates: Regularization) -> dict[str, Any]:
    """Return `config` with the values that `rates` sets. transformers ignores the two `mask_*` keys."""
    overrides = {key: getattr(rates, key) for key in ("layerdrop", "mask_time_prob", "mask_feature_prob")}
    overrides |= dict.fromkeys(("dropout", "activation_dropout", "attention_dropout"), rates.dropout)
    overrides = {key: value for key, value in overrides.items() if value is not None}
    return config | {"encoder_config": config["encoder_config"] | overrides}


def _get_extractor_settings(config: dict[str, Any]) -> dict[str, Any]:
    return _EXTRACTOR_SETTINGS | {"feature_size": config["encoder_config"].get("num_mel_bins", 80)}


def _get_alphabet(checkpoint: Checkpoint) -> SubwordAlphabet:
    if not isinstance(checkpoint.alphabet, SubwordAlphabet):
        raise CheckpointError(f"Expected a Parakeet model with a CTC head, found no `{HEAD_WEIGHT}` tensor.")
    return checkpoint.alphabet
