"""The interface of a model family. This half imports no torch, so the server can use it.

The torch half (features, forward pass and loss) is `CtcModel`. `Alphabet` is the tokenizer and CTC decoder.
"""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.model_files import CheckpointError

if TYPE_CHECKING:
    from fl_app.models.ctc_model import CtcModel

TrainableLayers = int | Literal["all"]  # The number of top encoder layers that are trained.

_LAYER_WEIGHT_NAME = re.compile(r"(?:^|\.)(?:encoder|audio_tower)\.layers?\.(\d+)\..+\.weight$")


class Regularization(Protocol):
    """The rates that a job sets. None keeps the value in the checkpoint's config."""

    dropout: float | None
    layerdrop: float | None
    mask_time_prob: float | None
    mask_feature_prob: float | None


class TrainingSettings(Regularization, Protocol):
    """The settings of a job that determine its initial model."""

    layers: TrainableLayers
    encoder_layers: int | None
    lora_rank: int | None


class ModelFamily(ABC):
    """The files and tensors of one architecture. Methods raise CheckpointError for an unusable model."""

    head_weight_name: str  # A checkpoint without this tensor has no CTC head and no tokenizer.

    def check_config(self, directory: Path, config: dict[str, Any]) -> None:  # noqa: B027
        """Reject an unsupported variant before its weights are read."""

    @abstractmethod
    def rename_tensors(self, tensors: Tensors) -> Tensors:
        """Map stored names to those of the CTC model, and drop the tensors that it does not use."""

    @abstractmethod
    def read_tokenizer(self, directory: Path, checkpoint: Checkpoint, detect_blank: bool) -> Checkpoint:
        """Return `checkpoint` with its alphabet, and with any tensors that the tokenizer's files select."""

    @abstractmethod
    def build_json_files(self, checkpoint: Checkpoint) -> dict[str, dict[str, Any]]:
        """Return the JSON files that transformers needs to load `checkpoint`, by name, with config.json."""

    @abstractmethod
    def initialize(self, checkpoint: Checkpoint, rates: Regularization | None, seed: int) -> Checkpoint:
        """Apply `rates`, extend the head to the alphabet, and derive any missing tensor from `seed`."""

    @abstractmethod
    def count_layers(self, config: dict[str, Any]) -> int:
        """Return the number of encoder layers."""

    @abstractmethod
    def list_frozen_prefixes(self, checkpoint: Checkpoint, layers: TrainableLayers) -> tuple[str, ...]:
        """Return the name prefixes of the tensors in the frozen prefix, whose output is cached."""

    def truncate_encoder(self, checkpoint: Checkpoint, layer_count: int) -> Checkpoint:
        """Keep only the lowest `layer_count` encoder layers."""
        raise CheckpointError("training.encoder_layers is supported only for w2v-BERT. Remove it.")

    def list_linear_modules(self, checkpoint: Checkpoint, first_layer: int) -> list[str]:
        """Return the `torch.nn.Linear` modules of the encoder layers from `first_layer` on, for LoRA."""
        return sorted(
            name.removesuffix(".weight")
            for name, tensor in checkpoint.tensors.items()
            if (match := _LAYER_WEIGHT_NAME.search(name))
            and int(match[1]) >= first_layer
            and tensor.ndim == 2
            and "embed" not in match[0]  # A table of relative positions.
        )

    @abstractmethod
    def load_model(self, checkpoint: Checkpoint, layers: TrainableLayers) -> "CtcModel":
        """Build the torch model of an initialized `checkpoint`. Import torch inside this method."""

    @abstractmethod
    def check_architecture(self, checkpoint: Checkpoint) -> None:
        """Reject a checkpoint that `load_model` would reject. Imports torch, but allocates no GPU memory."""

    def get_loader_version(self, directory: Path) -> int:
        """Return a higher number if an earlier release misread this model, to invalidate its transcripts."""
        return 1
