"""The torch half of a model family. Axes: T frames, C channels, V tokens of the alphabet."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence

from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.device import choose_accelerator, choose_compute_dtype, to_device
from fl_app.models.family import TrainableLayers
from fl_app.models.initialization import list_trainable_names
from fl_app.models.lora_linear import LoraLinear
from fl_app.models.module_loading import assign_tensors
from fl_app.models.ops.spec_augment import SpecAugmentMasks


class CtcModel(ABC):
    """A model split into a frozen prefix, whose output ("features") is cached, and a trainable remainder."""

    trainable_parameters: dict[str, Tensor]
    frame_s: float
    min_sample_count: int  # The recogniser pads shorter audio to this length.
    cpu_pack_s: float = 0  # Above 0 only if a CPU pack of this duration gives each output bit for bit.

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self.accelerator = choose_accelerator()
        self.device: torch.device = self.accelerator.device
        self.compute_dtype = choose_compute_dtype()
        # The residual stream is fp32 under autocast and can exceed fp16's range, so it is stored in bf16.
        self._feature_dtype = torch.float32 if self.compute_dtype == torch.float32 else torch.bfloat16

    @property
    @abstractmethod
    def prefix_hash(self) -> str:
        """The hash of everything that determines the features. It keys the feature cache."""

    @abstractmethod
    def count_frames(self, sample_count: int) -> int:
        """Return the number of output frames for `sample_count` audio samples."""

    @abstractmethod
    def count_feature_bytes(self, sample_count: int) -> int:
        """Return the size of the features of `sample_count` audio samples."""

    @abstractmethod
    def compute_pack_features(self, waveforms: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """Run the frozen prefix on `waveforms` in one pass. Return a (T, C) CPU tensor for each."""

    @abstractmethod
    def draw_regularization(
        self, frame_counts: Sequence[int], rng: np.random.Generator
    ) -> tuple[list[SpecAugmentMasks], set[int]]:
        """Return the `masks` and `dropped_layers` of one training step."""

    @abstractmethod
    def compute_log_probs(
        self,
        features: Sequence[Tensor],
        masks: Sequence[SpecAugmentMasks] | None = None,
        dropped_layers: Collection[int] = (),
        recompute: bool = False,
    ) -> Sequence[Tensor]:
        """Return a (T, V) tensor for each utterance. `masks` selects training mode, which enables dropout."""

    @abstractmethod
    def detect_final_delimiter(self) -> bool:
        """Return whether the model was trained on labels that end with the word delimiter."""

    @abstractmethod
    def convert_for_inference(self, dtype: Literal["bf16", "int8"]) -> None:
        """Irreversibly convert the weights for CPU inference. With bf16 the caller must enable autocast."""

    def compute_features(self, waveforms: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """Pack `waveforms` on a GPU, for throughput. On a CPU run each alone, which is bit-reproducible."""
        if self.device.type == "cuda" and waveforms:
            return self.compute_pack_features(waveforms)
        return [self.compute_pack_features([waveform])[0] for waveform in waveforms]

    def compute_loss_sum(self, log_probs: Sequence[Tensor], labels: Sequence[Sequence[int]]) -> Tensor:
        """Return the CTC loss in nats, summed over the utterances."""
        return ctc_loss(
            pad_sequence(list(log_probs)),
            to_device(np.concatenate(labels, dtype=np.int64), self.device),
            torch.tensor(list(map(len, log_probs))),
            torch.tensor(list(map(len, labels))),
            blank=self.alphabet.blank_id,
            reduction="sum",
        )

    def get_weights(self) -> Tensors:
        """Return the trainable tensors. On a CPU they alias the parameters, which training overwrites."""
        return {name: value.detach().cpu().numpy() for name, value in self.trainable_parameters.items()}

    @torch.no_grad()
    def set_weights(self, weights: Tensors) -> None:
        """Copy `weights` into the trainable parameters."""
        for name, parameter in self.trainable_parameters.items():
            parameter.copy_(torch.from_numpy(weights[name]))

    def _load_module[M: torch.nn.Module](
        self, module: M, checkpoint: Checkpoint, layers: TrainableLayers
    ) -> M:
        """Apply `assign_tensors` to `module`, move it to the device, and set `trainable_parameters`."""
        names = list_trainable_names(checkpoint, layers)
        assign_tensors(module, checkpoint, names)
        for submodule in module.modules():
            # Autocast would cast these frozen weights in each pass, and keep the copies until backward.
            if isinstance(submodule, LoraLinear):
                submodule.base_layer.to(self.device, self.compute_dtype)
        module.to(self.device)
        self.trainable_parameters = {name: module.get_parameter(name).requires_grad_() for name in names}
        return module

    def _enable_autocast(self) -> AbstractContextManager:
        """In fp32, leave the caller's autocast state unchanged: bf16 inference on a CPU sets its own."""
        if self.compute_dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.compute_dtype)
