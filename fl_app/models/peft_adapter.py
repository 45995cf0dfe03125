"""The trained tensors of a LoRA model, as a directory that `PeftModel.from_pretrained` loads."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from fl_app.models.lora import A_SUFFIX, list_adapted_modules, list_merged_names
from fl_app.models.model_files import MODEL_SUFFIXES, CheckpointError, read_json
from fl_app.models.tensor_files import TRANSFORMERS_METADATA, Tensors, read_tensors, write_tensors

# A subdirectory, because transformers would apply an adapter beside the merged weights a second time.
ADAPTER_DIRECTORY_NAME = "adapter"
_CONFIG_NAME, _WEIGHTS_NAME, _NAME_PREFIX = (
    "adapter_config.json",
    "adapter_model.safetensors",
    "base_model.model.",
)


def write_adapter(directory: Path, tensors: Tensors) -> None:
    """Write `tensors`: the A and B matrices, and the CTC head if it was trained."""
    directory.mkdir()
    (directory / _CONFIG_NAME).write_text(json.dumps(_build_config(tensors), indent=2))
    peft_tensors = {_NAME_PREFIX + name: tensor for name, tensor in tensors.items()}
    write_tensors(directory / _WEIGHTS_NAME, peft_tensors, TRANSFORMERS_METADATA)


def read_adapter(directory: Path) -> Tensors:
    """Return the tensors. Raise CheckpointError unless the files are as `write_adapter` writes them."""
    names = sorted(path.name for path in directory.glob("*") if path.suffix in MODEL_SUFFIXES)
    if names != [_CONFIG_NAME, _WEIGHTS_NAME]:
        actual = ", ".join(names) or "neither"
        raise CheckpointError(f"{directory}: expected {_CONFIG_NAME} and {_WEIGHTS_NAME}, found {actual}.")
    try:
        peft_tensors = read_tensors(directory / _WEIGHTS_NAME)
    except (SafetensorError, TypeError) as error:  # NumPy has no bf16.
        raise CheckpointError(f"{directory / _WEIGHTS_NAME}: not a readable fp32 weights file.") from error
    tensors = {name.removeprefix(_NAME_PREFIX): tensor for name, tensor in peft_tensors.items()}
    is_canonical = all(
        name.startswith(_NAME_PREFIX) and tensor.dtype == np.float32 and tensor.ndim
        for name, tensor in peft_tensors.items()
    )
    if not is_canonical or not list_adapted_modules(tensors):
        raise CheckpointError(f"{directory / _WEIGHTS_NAME}: expected fp32 LoRA tensors under PEFT's names.")
    if read_json(directory / _CONFIG_NAME) != _build_config(tensors):
        raise CheckpointError(f"{directory / _CONFIG_NAME}: it does not describe the tensors beside it.")
    return tensors


def _build_config(tensors: Tensors) -> dict[str, Any]:
    modules = list_adapted_modules(tensors)
    rank = len(tensors[modules[0] + A_SUFFIX])
    head_modules = sorted({name.rpartition(".")[0] for name in list_merged_names(tensors)})
    return {
        "peft_type": "LORA",
        "r": rank,
        "lora_alpha": rank,
        "target_modules": modules,
        "modules_to_save": head_modules or None,
        "inference_mode": True,
    }
