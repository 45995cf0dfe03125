"""Gives a torch module the tensors and the adapters of a checkpoint."""

import warnings
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from fl_app.models.checkpoint import Checkpoint
from fl_app.models.lora import A_SUFFIX, B_SUFFIX, list_adapted_modules
from fl_app.models.lora_linear import LoraLinear
from fl_app.models.model_files import CheckpointError


def alias_array(array: np.ndarray) -> Tensor:
    """Return a tensor on the memory of `array`. If that is memory-mapped, a write to it is a segfault."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def assign_tensors[M: torch.nn.Module](
    module: M, checkpoint: Checkpoint, trainable_names: Collection[str] = (), *, strict: bool = True
) -> M:
    """Load `checkpoint` into `module`, which may be on the meta device, and freeze every parameter.

    Parameters outside `trainable_names` alias the checkpoint's arrays. Each linear module that has an
    adapter in `checkpoint` is replaced by a LoraLinear.
    """
    copied_names = set(trainable_names)
    state = {
        name: alias_array(tensor.copy() if name in copied_names else tensor)
        for name, tensor in checkpoint.tensors.items()
    }
    adapters = {
        name: (state.pop(name + A_SUFFIX), state.pop(name + B_SUFFIX))
        for name in list_adapted_modules(checkpoint.tensors)
    }
    try:
        module.load_state_dict(state, strict=strict, assign=True)
    except RuntimeError as error:
        raise CheckpointError(f"The weights do not fit the model's config.json. {error!s:.400}") from error
    for name, matrices in adapters.items():
        if not isinstance(base_layer := module.get_submodule(name), torch.nn.Linear):
            raise CheckpointError(
                f"`training.lora_rank` is not supported for this model: expected {name} to be a linear "
                f"layer, found {type(base_layer).__name__}."
            )
        module.set_submodule(name, LoraLinear(base_layer, *matrices))
    return module.requires_grad_(False)
