"""Estimates the disk space and the memory that a model needs, without LoRA and with it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from fl_app.models.checkpoint import Checkpoint
from fl_app.models.initialization import list_trainable_names

GB = 10**9
ESTIMATED_RANK = 16
# In multiples of the size of the trained tensors.
_DISK_FACTOR = 8  # Two checkpoints with AdamW's moments, and the finished models.
_GPU_FACTOR = 4  # Weights, gradients and AdamW's moments.
_CPU_FACTOR = 5  # Also the weights at the start of the round.
_SERVER_FACTOR = 2  # The weights, and the sum of the updates.
_SPARE_GB, _GPU_ACTIVATIONS_GB = 1, 2
_ACTIVATION_FACTOR = 2  # Saved values, as a multiple of the linear modules' inputs and outputs.


class Requirement(NamedTuple):
    """The amount that a job on all layers needs, in GB, without LoRA and at ESTIMATED_RANK."""

    full_gb: float
    lora_gb: float


@dataclass(frozen=True)
class ModelSize:
    """The fp32 sizes of a model, in GB."""

    weights_gb: float = 0
    trained_gb: float = 0  # Without LoRA.
    adapter_gb: float = 0  # With the head.
    frame_activations_gb: float = 0  # What the backward pass needs for each frame.

    @classmethod
    def measure(cls, checkpoint: Checkpoint) -> Self:
        """Return the sizes of an initialized `checkpoint`. Reads only the shapes of its tensors."""
        family, tensors = checkpoint.family, checkpoint.tensors
        width_sum = sum(
            sum(tensors[f"{name}.weight"].shape) for name in family.list_linear_modules(checkpoint, 0)
        )
        return cls(
            sum(tensor.nbytes for tensor in tensors.values()) / GB,
            sum(tensors[name].nbytes for name in list_trainable_names(checkpoint, "all")) / GB,
            (4 * ESTIMATED_RANK * width_sum + tensors[family.head_weight_name].nbytes) / GB,
            4 * _ACTIVATION_FACTOR * width_sum / GB,
        )

    def estimate_disk(self, is_node: bool) -> Requirement:
        """With LoRA: a copy of the base model, and at the server the export and NVFlare's archive of it."""
        lora_gb = (1 if is_node else 3) * self.weights_gb + _DISK_FACTOR * self.adapter_gb
        return _add_overhead(_DISK_FACTOR * self.weights_gb, lora_gb, _SPARE_GB)

    def estimate_gpu_memory(self, trains: bool) -> Requirement:
        """Packs shrink to fit a GPU, so the activations are a constant."""
        return self._estimate_node_memory(_GPU_FACTOR if trains else 1, _GPU_ACTIVATIONS_GB)

    def estimate_cpu_memory(self, trains: bool, pack_frame_count: int) -> Requirement:
        """Return the memory of a node that computes on the CPU."""
        activations_gb = pack_frame_count * self.frame_activations_gb if trains else 0
        return self._estimate_node_memory(_CPU_FACTOR if trains else 2, activations_gb + _SPARE_GB)

    def estimate_server_memory(self) -> Requirement:
        """The server keeps no frozen tensor in memory."""
        return _add_overhead(_SERVER_FACTOR * self.trained_gb, _SERVER_FACTOR * self.adapter_gb, _SPARE_GB)

    def _estimate_node_memory(self, copy_count: int, overhead_gb: float) -> Requirement:
        full_gb = self.weights_gb + (copy_count - 1) * self.trained_gb
        return _add_overhead(full_gb, self.weights_gb + copy_count * self.adapter_gb, overhead_gb)


def _add_overhead(full_gb: float, lora_gb: float, overhead_gb: float) -> Requirement:
    return Requirement(full_gb + overhead_gb, min(full_gb, lora_gb) + overhead_gb)
