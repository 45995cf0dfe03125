"""The files and tensors of Wav2Vec2, which includes XLS-R and MMS."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from fl_app.models import character_head
from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.family import ModelFamily, Regularization, TrainableLayers
from fl_app.models.initialization import count_frozen_layers
from fl_app.models.model_files import read_feature_extractor_config, read_json
from fl_app.models.vocabulary import read_vocabulary

if TYPE_CHECKING:
    from fl_app.models.ctc_model import CtcModel

_BASE_PREFIX = "wav2vec2"


class Wav2Vec2Family(ModelFamily):
    """A convolutional feature encoder, which is never trained, a transformer and a character CTC head."""

    head_weight_name = character_head.HEAD_WEIGHT

    @override
    def rename_tensors(self, tensors: Tensors) -> Tensors:
        return character_head.rename_tensors(tensors, _BASE_PREFIX)

    @override
    def read_tokenizer(self, directory: Path, checkpoint: Checkpoint, detect_blank: bool) -> Checkpoint:
        return character_head.read_character_tokenizer(directory, checkpoint, detect_blank)

    @override
    def build_json_files(self, checkpoint: Checkpoint) -> dict[str, dict[str, Any]]:
        return {
            "config.json": checkpoint.config | {"architectures": ["Wav2Vec2ForCTC"]},
            **character_head.build_tokenizer_files(checkpoint.alphabet),
            "preprocessor_config.json": character_head.build_waveform_extractor_config(checkpoint),
        }

    @override
    def initialize(self, checkpoint: Checkpoint, rates: Regularization | None, seed: int) -> Checkpoint:
        return character_head.initialize_head(checkpoint, rates, seed, _BASE_PREFIX)

    @override
    def count_layers(self, config: dict[str, Any]) -> int:
        return config.get("num_hidden_layers", 12)

    @override
    def list_frozen_prefixes(self, checkpoint: Checkpoint, layers: TrainableLayers) -> tuple[str, ...]:
        modules = ["feature_extractor"]
        if layers != "all":
            modules += ["feature_projection", "encoder.pos_conv_embed"]
            modules += [f"encoder.layers.{index}" for index in range(count_frozen_layers(checkpoint, layers))]
            if not checkpoint.config.get("do_stable_layer_norm"):  # Otherwise it follows the last layer.
                modules.append("encoder.layer_norm")
        return tuple(f"wav2vec2.{module}." for module in modules)

    @override
    def load_model(self, checkpoint: Checkpoint, layers: TrainableLayers) -> "CtcModel":
        from fl_app.models.wav2vec2.packed_model import PackedWav2Vec2

        return PackedWav2Vec2(checkpoint, layers)

    @override
    def check_architecture(self, checkpoint: Checkpoint) -> None:
        from fl_app.models.wav2vec2.packed_model import build_module

        build_module(checkpoint)

    @override
    def get_loader_version(self, directory: Path) -> int:
        # Release 0.1.0 misread an ambiguous blank, and ignored `do_normalize` in processor_config.json.
        was_misread = read_vocabulary(directory).is_blank_ambiguous(read_json(directory / "config.json")) or (
            (directory / "processor_config.json").is_file()
            and not read_feature_extractor_config(directory).get("do_normalize", True)
        )
        return 2 if was_misread else 1
