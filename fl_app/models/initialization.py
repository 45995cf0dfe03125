"""The initial model of a run, which every participant builds identically, and its trainable tensors."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.family import TrainableLayers, TrainingSettings
from fl_app.models.lora import A_SUFFIX, B_SUFFIX, is_adapter_name, list_adapted_modules, merge_adapters
from fl_app.models.model_files import CheckpointError

_BATCH_NORM_SUFFIXES = (".running_mean", ".running_var")


def initialize_checkpoint(
    checkpoint: Checkpoint, characters: str = "", rates: TrainingSettings | None = None, seed: int = 0
) -> Checkpoint:
    """Add `characters` to the alphabet, apply `rates`, and derive the missing weights from `seed`.

    The adapters of an earlier run are kept if `rates` asks for the same ones, and are otherwise merged.
    """
    family, layer_count = checkpoint.family, checkpoint.family.count_layers(checkpoint.config)
    if rates and rates.encoder_layers:
        checkpoint = family.truncate_encoder(checkpoint, rates.encoder_layers)
    shapes = _get_adapter_shapes(checkpoint, rates)
    stored_shapes = {name: x.shape for name, x in checkpoint.tensors.items() if is_adapter_name(name)}
    if not stored_shapes or stored_shapes != shapes:
        checkpoint = replace(checkpoint, tensors=merge_adapters(checkpoint.tensors), has_new_head=False)
    head_size = len(checkpoint.tensors.get(family.head_weight_name, ()))
    checkpoint = replace(checkpoint, alphabet=checkpoint.alphabet.add_characters(characters))
    checkpoint = family.initialize(checkpoint, rates, seed)
    adapters = {
        n: _draw_adapter(seed, n, shape) for n, shape in shapes.items() if n not in checkpoint.tensors
    }
    has_new_head = (
        checkpoint.has_new_head
        or len(checkpoint.tensors[family.head_weight_name]) != head_size
        or family.count_layers(checkpoint.config) != layer_count  # The head was trained on another layer.
    )
    return replace(checkpoint, tensors=checkpoint.tensors | adapters, has_new_head=has_new_head)


def _get_adapter_shapes(checkpoint: Checkpoint, settings: TrainingSettings | None) -> dict[str, tuple]:
    if not settings or not (rank := settings.lora_rank):
        return {}
    shapes: dict[str, tuple] = {}
    first_layer = count_frozen_layers(checkpoint, settings.layers)
    for module in checkpoint.family.list_linear_modules(checkpoint, first_layer):
        if not is_adapter_name(name := f"{module}.weight"):
            output_count, input_count = checkpoint.tensors[name].shape
            shapes |= {module + A_SUFFIX: (rank, input_count), module + B_SUFFIX: (output_count, rank)}
    if not shapes:
        raise CheckpointError(f"training.lora_rank is {rank}, but no trained layer has a linear module.")
    return shapes


def _draw_adapter(seed: int, name: str, shape: tuple) -> np.ndarray:
    """B is zero, so training starts from the base model. A has a variance of 1 / its number of inputs."""
    if name.endswith(B_SUFFIX):
        return np.zeros(shape, np.float32)
    return (draw_uniform(seed, name, math.prod(shape)).reshape(shape) - 0.5) * math.sqrt(12 / shape[1])


def draw_uniform(seed: int, tensor_name: str, count: int) -> np.ndarray:
    """Return `count` values in [0, 1) that are exact in fp32 and depend on no library's random generator."""
    stream = hashlib.shake_256(f"{seed}:{tensor_name}".encode()).digest(2 * count)
    return np.frombuffer(stream, "<u2").astype(np.float32) / 65536


def count_frozen_layers(checkpoint: Checkpoint, layers: TrainableLayers) -> int:
    """Return the number of encoder layers below the trainable `layers`."""
    if layers == "all":
        return 0
    if layers > (layer_count := checkpoint.family.count_layers(checkpoint.config)):
        raise CheckpointError(
            f"training.layers is {layers}, but the model has {layer_count} layers. Lower it, or use `all`."
        )
    return layer_count - layers


def list_trainable_names(checkpoint: Checkpoint, layers: TrainableLayers) -> list[str]:
    """Return the sorted names of the tensors that are trained and exchanged."""
    if list_adapted_modules(checkpoint.tensors):
        return checkpoint.list_adapter_names()
    prefix_tensors = select_prefix_tensors(checkpoint, layers)
    return sorted(
        name
        for name, tensor in checkpoint.tensors.items()
        if name not in prefix_tensors and tensor.dtype.kind == "f" and not name.endswith(_BATCH_NORM_SUFFIXES)
    )


def select_prefix_tensors(checkpoint: Checkpoint, layers: TrainableLayers) -> Tensors:
    """Return the tensors of the frozen prefix. They are the same with and without LoRA."""
    prefixes = checkpoint.family.list_frozen_prefixes(checkpoint, layers)
    return {name: tensor for name, tensor in checkpoint.tensors.items() if name.startswith(prefixes)}
