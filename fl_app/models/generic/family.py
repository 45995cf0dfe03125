"""The files and tensors of the model types in ARCHITECTURES."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from fl_app.models import character_head
from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.family import ModelFamily, Regularization, TrainableLayers
from fl_app.models.generic.architectures import ARCHITECTURES, WAVEFORM_EXTRACTOR
from fl_app.models.initialization import count_frozen_layers
from fl_app.models.model_files import CheckpointError, read_feature_extractor_config
from fl_app.models.subword_alphabet import SubwordAlphabet, read_subword_alphabet

if TYPE_CHECKING:
    from fl_app.models.ctc_model import CtcModel

# Holds the feature extractor's settings in `Checkpoint.config`. They are saved in their own file.
_EXTRACTOR_KEY = "fedasr_feature_extractor"
_SAMPLE_RATE_HZ = 16_000


class GenericFamily(ModelFamily):
    """With a number of `layers`, only those, any down-sampling adapter and the head are trained."""

    def __init__(self, model_type: str) -> None:
        self._architecture = ARCHITECTURES[model_type]
        self.head_weight_name = f"{self._architecture.head_path}.weight"

    @override
    def check_config(self, directory: Path, config: dict[str, Any]) -> None:
        extractor_config = read_feature_extractor_config(directory)
        if '"auto_map":' in json.dumps([config, extractor_config]):
            raise CheckpointError(
                f"{directory}: the model needs its own Python code (`auto_map`), which fedasr never runs. "
                "Use a checkpoint that transformers loads without `trust_remote_code`."
            )
        if (rate_hz := extractor_config.get("sampling_rate", _SAMPLE_RATE_HZ)) != _SAMPLE_RATE_HZ:
            raise CheckpointError(
                f"{directory}: expected the feature extractor's `sampling_rate` to be {_SAMPLE_RATE_HZ}, "
                f"found {rate_hz}."
            )

    @override
    def rename_tensors(self, tensors: Tensors) -> Tensors:
        if not (base_prefix := self._architecture.base_prefix):
            return tensors
        if any(name.startswith(f"{base_prefix}.") for name in tensors):  # Drops any pre-training head.
            tensors = {n: x for n, x in tensors.items() if n.startswith((f"{base_prefix}.", "lm_head."))}
        return character_head.rename_tensors(tensors, base_prefix)

    @override
    def read_tokenizer(self, directory: Path, checkpoint: Checkpoint, detect_blank: bool) -> Checkpoint:
        config = checkpoint.config | {_EXTRACTOR_KEY: read_feature_extractor_config(directory)}
        checkpoint = replace(checkpoint, config=config)
        if self._architecture.base_prefix:
            return character_head.read_character_tokenizer(directory, checkpoint, detect_blank)
        output_count = len(checkpoint.tensors[self.head_weight_name])
        return replace(checkpoint, alphabet=read_subword_alphabet(directory, config, output_count))

    @override
    def build_json_files(self, checkpoint: Checkpoint) -> dict[str, dict[str, Any]]:
        architecture, alphabet = self._architecture, checkpoint.alphabet
        config: dict[str, Any] = checkpoint.config | {"architectures": [architecture.class_name]}
        extractor_config = config.pop(_EXTRACTOR_KEY, {})
        if architecture.extractor_type == WAVEFORM_EXTRACTOR:
            extractor_config = character_head.build_waveform_extractor_config(checkpoint)
        else:
            extractor_config = extractor_config | {"feature_extractor_type": architecture.extractor_type}
        if isinstance(alphabet, SubwordAlphabet):
            tokenizer_files = alphabet.to_json_files()
        else:
            tokenizer_files = character_head.build_tokenizer_files(alphabet)
        return {"config.json": config, **tokenizer_files, "preprocessor_config.json": extractor_config}

    @override
    def initialize(self, checkpoint: Checkpoint, rates: Regularization | None, seed: int) -> Checkpoint:
        config, base_prefix = checkpoint.config, self._architecture.base_prefix
        embedding = {n: x for n, x in checkpoint.tensors.items() if n.endswith(".masked_spec_embed")}
        if base_prefix:
            head_width = config.get("output_hidden_size") if config.get("add_adapter") else None
            checkpoint = character_head.initialize_head(checkpoint, rates, seed, base_prefix, head_width)
        elif self.head_weight_name in checkpoint.tensors:  # These models have no mask embedding.
            unmasked = replace(checkpoint, config=config | {"mask_time_prob": 0, "mask_feature_prob": 0})
            checkpoint = replace(character_head.initialize_head(unmasked, None, seed, ""), config=config)
        else:
            raise CheckpointError(
                f"Expected a model with a CTC head, found no `{self.head_weight_name}` tensor."
            )
        if config["model_type"] == "unispeech-sat":  # It has the embedding even if masking is disabled.
            checkpoint = replace(checkpoint, tensors=embedding | checkpoint.tensors)
        return self._apply_rates(checkpoint, rates) if rates else checkpoint

    @override
    def count_layers(self, config: dict[str, Any]) -> int:
        return self._architecture.get_encoder_config(config).get("num_hidden_layers", 12)

    @override
    def list_frozen_prefixes(self, checkpoint: Checkpoint, layers: TrainableLayers) -> tuple[str, ...]:
        architecture = self._architecture
        if layers == "all":
            buffer_names = (name for name in checkpoint.tensors if name.endswith(".inv_freq"))
            return (f"{architecture.front_end_path}.", *buffer_names)
        indices = range(count_frozen_layers(checkpoint, layers), self.count_layers(checkpoint.config))
        trained_prefixes = (
            *(f"{architecture.layers_path}.{index}." for index in indices),
            f"{architecture.base_prefix}.adapter.",
            f"{architecture.head_path}.",
        )
        return tuple(name for name in checkpoint.tensors if not name.startswith(trained_prefixes))

    @override
    def load_model(self, checkpoint: Checkpoint, layers: TrainableLayers) -> "CtcModel":
        from fl_app.models.generic.stock_model import StockCtcModel

        return StockCtcModel(checkpoint, layers)

    @override
    def check_architecture(self, checkpoint: Checkpoint) -> None:
        from fl_app.models.generic.stock_model import create_empty_module
        from fl_app.models.module_loading import assign_tensors

        assign_tensors(create_empty_module(checkpoint), checkpoint)

    def _apply_rates(self, checkpoint: Checkpoint, rates: Regularization) -> Checkpoint:
        """Set each rate that the encoder's config has. Model types name their dropout rates differently."""
        encoder_config = self._architecture.get_encoder_config(checkpoint.config)
        overrides = {"layerdrop": rates.layerdrop} | {
            key: rates.dropout for key in encoder_config if "dropout" in key.split("_")
        }
        encoder_config = encoder_config | {key: rate for key, rate in overrides.items() if rate is not None}
        key = self._architecture.encoder_config_key
        return replace(
            checkpoint, config=checkpoint.config | {key: encoder_config} if key else encoder_config
        )
