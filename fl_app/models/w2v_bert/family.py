"""The files and tensors of w2v-BERT 2.0."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from fl_app.models import character_head
from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.family import ModelFamily, Regularization, TrainableLayers
from fl_app.models.initialization import count_frozen_layers
from fl_app.models.model_files import CheckpointError, read_feature_extractor_config

if TYPE_CHECKING:
    from fl_app.models.ctc_model import CtcModel

EXTRACTOR_CONFIG = {"num_mel_bins": 80, "sampling_rate": 16_000, "stride": 2}
_BASE_PREFIX = "wav2vec2_bert"


class W2vBertFamily(ModelFamily):
    """Filterbank features, a Conformer, an optional down-sampling adapter and a character CTC head."""

    head_weight_name = character_head.HEAD_WEIGHT

    @override
    def check_config(self, directory: Path, config: dict[str, Any]) -> None:
        extractor_config = read_feature_extractor_config(directory)
        for key, expected in EXTRACTOR_CONFIG.items():
            if (actual := extractor_config.get(key, expected)) != expected:
                raise CheckpointError(
                    f"{directory}: expected the feature extractor's `{key}` to be {expected}, found {actual}."
                )

    @override
    def rename_tensors(self, tensors: Tensors) -> Tensors:
        return character_head.rename_tensors(tensors, _BASE_PREFIX)

    @override
    def read_tokenizer(self, directory: Path, checkpoint: Checkpoint, detect_blank: bool) -> Checkpoint:
        return character_head.read_character_tokenizer(directory, checkpoint, detect_blank)

    @override
    def build_json_files(self, checkpoint: Checkpoint) -> dict[str, dict[str, Any]]:
        return {
            "config.json": checkpoint.config | {"architectures": ["Wav2Vec2BertForCTC"]},
            **character_head.build_tokenizer_files(checkpoint.alphabet),
            "preprocessor_config.json": {
                "feature_extractor_type": "SeamlessM4TFeatureExtractor",
                "processor_class": "Wav2Vec2BertProcessor",
                "return_attention_mask": True,
                **EXTRACTOR_CONFIG,
            },
        }

    @override
    def initialize(self, checkpoint: Checkpoint, rates: Regularization | None, seed: int) -> Checkpoint:
        config = {"hidden_size": 1024} | checkpoint.config
        if rates and rates.dropout is not None:
            config["conformer_conv_dropout"] = rates.dropout
        return character_head.initialize_head(
            replace(checkpoint, config=config),
            rates,
            seed,
            _BASE_PREFIX,
            head_width=config.get("output_hidden_size") if config.get("add_adapter") else None,
        )

    @override
    def count_layers(self, config: dict[str, Any]) -> int:
        return config.get("num_hidden_layers", 24)

    @override
    def truncate_encoder(self, checkpoint: Checkpoint, layer_count: int) -> Checkpoint:
        """Keep the lowest `layer_count` layers. The top ones serve the pre-training task, not recognition."""
        if layer_count > (stored_count := self.count_layers(checkpoint.config)):
            raise CheckpointError(
                f"training.encoder_layers is {layer_count}, but the model has only {stored_count} layers."
            )
        prefixes = tuple(f"{_BASE_PREFIX}.encoder.layers.{i}." for i in range(layer_count, stored_count))
        tensors = {name: x for name, x in checkpoint.tensors.items() if not name.startswith(prefixes)}
        return replace(
            checkpoint, config=checkpoint.config | {"num_hidden_layers": layer_count}, tensors=tensors
        )

    @override
    def list_frozen_prefixes(self, checkpoint: Checkpoint, layers: TrainableLayers) -> tuple[str, ...]:
        if layers == "all":
            return ()
        frozen_layers = (
            f"encoder.layers.{index}" for index in range(count_frozen_layers(checkpoint, layers))
        )
        return tuple(f"{_BASE_PREFIX}.{module}." for module in ("feature_projection", *frozen_layers))

    @override
    def load_model(self, checkpoint: Checkpoint, layers: TrainableLayers) -> "CtcModel":
        from fl_app.models.w2v_bert.packed_model import PackedW2vBert

        return PackedW2vBert(checkpoint, layers)

    @override
    def check_architecture(self, checkpoint: Checkpoint) -> None:
        from fl_app.models.module_loading import assign_tensors
        from fl_app.models.w2v_bert.packed_model import create_meta_module

        assign_tensors(create_meta_module(checkpoint), checkpoint)
