"""The frozen tensors of a stored LoRA model, as hard links to the base model's own weight files.

A hard link takes no space, and keeps the data when the hub cache is cleaned. `base-tensors.json` maps the
name of each tensor to its file and to its name in that file.
"""

import filecmp
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fl_app.models.memory_map import MappedFile, get_mapped_file, list_mapped_files
from fl_app.models.model_files import CheckpointError, read_json
from fl_app.models.tensor_files import Tensors, is_in_hub_cache, read_weights

BASE_INDEX_NAME, BASE_FILE_PATTERN = "base-tensors.json", "base-*.safetensors"


def store_base_tensors(directory: Path, tensors: Tensors, stored_paths: Collection[Path]) -> Tensors:
    """Store the files of the memory-mapped `tensors` in `directory`, and return the other tensors.

    A user may overwrite a file outside the hub cache, so that is copied, unless one of the base files
    `stored_paths` of earlier models has the same content.
    """
    file_names = {}
    for index, file in enumerate(list_mapped_files(tensors.values())):
        file_names[id(file)] = BASE_FILE_PATTERN.replace("*", str(index))
        _store_file(file, directory / file_names[id(file)], stored_paths)
    locations = {
        name: (file_names[id(source)], source.get_name(tensor))
        for name, tensor in tensors.items()
        if (source := get_mapped_file(tensor))
    }
    (directory / BASE_INDEX_NAME).write_text(json.dumps(locations, indent=1, sort_keys=True))
    return {name: tensor for name, tensor in tensors.items() if name not in locations}


def read_base_tensors(directory: Path) -> Tensors:
    """Return the tensors that `store_base_tensors` stored in `directory`, if any."""
    if not (locations := read_json(directory / BASE_INDEX_NAME)):
        return {}
    files = {path.name: read_weights([path]) for path in directory.glob(BASE_FILE_PATTERN)}
    try:
        return {name: files[file_name][stored_name] for name, (file_name, stored_name) in locations.items()}
    except (KeyError, TypeError, ValueError) as error:
        message = f"{directory}: {BASE_INDEX_NAME} does not match the files {BASE_FILE_PATTERN} ({error})."
        raise CheckpointError(f"{message} Restore the directory from a backup.") from error


def _store_file(file: MappedFile, target: Path, stored_paths: Collection[Path]) -> None:
    with suppress(OSError):  # The source has been deleted, or is on another file system.
        if os.path.samestat(file.path.stat(), os.fstat(file.descriptor)):
            if is_in_hub_cache(file.path):
                with suppress(OSError):
                    return target.hardlink_to(file.path.resolve())
            for path in stored_paths:
                if path.samefile(file.path) or filecmp.cmp(path, file.path, shallow=False):
                    return target.hardlink_to(path)
    with target.open("xb") as output:
        offset = 0
        while byte_count := os.sendfile(output.fileno(), file.descriptor, offset, len(file) - offset):
            offset += byte_count
    return None
