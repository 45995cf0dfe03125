"""SHA-256 hashes of tensors, checkpoints and model directories. Their values are stored and signed."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from fl_app.common.files import hash_file
from fl_app.models.checkpoint import Checkpoint, Tensors
from fl_app.models.lora import list_merged_names, merge_tensor
from fl_app.models.memory_map import release_pages
from fl_app.models.model_files import MODEL_SUFFIXES


def hash_tensors(tensors: Tensors, names: Iterable[str] | None = None, context: object = None) -> str:
    """Hash the JSON value `context`, and the name, shape and bytes of each of `names` (default: all)."""
    return _hash_arrays(sorted(tensors if names is None else names), tensors, context, dict.__getitem__)


def hash_checkpoint(checkpoint: Checkpoint) -> str:
    """Hash the JSON files and the tensors. Adapters are merged, so the exported model has the same hash."""
    tensors = checkpoint.tensors
    return _hash_arrays(list_merged_names(tensors), tensors, checkpoint.to_json_files(), merge_tensor)


def _hash_arrays(
    names: list[str], tensors: Tensors, context: object, get_array: Callable[[Tensors, str], np.ndarray]
) -> str:
    digest = hashlib.sha256(json.dumps(context, sort_keys=True).encode())
    for name in names:
        array = get_array(tensors, name)
        # Stored hashes are of fp32 tensors, and do not cover that type's name.
        digest.update(f"{name}{array.shape}{'' if array.dtype == np.float32 else array.dtype}".encode())
        digest.update(np.ascontiguousarray(array).data)
        release_pages([tensors[name]])
    return digest.hexdigest()


def hash_model_directory(directory: Path) -> str:
    """Hash the output of `sha256sum` for the weights and JSON files in `directory`, sorted by name."""
    paths = sorted(path for path in directory.iterdir() if path.suffix in MODEL_SUFFIXES)
    return hashlib.sha256("".join(f"{hash_file(path)}  {path.name}\n" for path in paths).encode()).hexdigest()
