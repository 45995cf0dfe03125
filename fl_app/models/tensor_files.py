"""Reads and writes weight files as NumPy arrays, without importing torch."""

import fcntl
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from fl_app.common.files import atomic_write
from fl_app.models.hub import get_revision
from fl_app.models.lora import list_merged_names, merge_tensor
from fl_app.models.memory_map import map_tensors, release_pages
from fl_app.models.model_files import CheckpointError

Tensors = dict[str, np.ndarray]

FORMAT = 1
TRANSFORMERS_METADATA = ("format", "pt")
_FEDASR_METADATA = ("fedasr_format", str(FORMAT))
CONVERTED_DIRECTORY_NAME = "fedasr-converted"  # In a model's directory of the hub cache, beside `snapshots`.


def read_tensors(path: Path) -> Tensors:
    """Read a safetensors file into writable arrays. With mmap, that would keep it in memory twice."""
    return load_file(path, backend="pread")


def write_tensors(path: Path, tensors: Tensors, metadata: tuple[str, str] = _FEDASR_METADATA) -> None:
    """Write a safetensors file. `metadata` is a single entry, because several get a random order."""
    try:
        save_file(tensors, path, metadata=dict([metadata]))
    except SafetensorError as error:
        # Callers must detect a full disk, and safetensors reports the errno only in its message.
        if errno := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(errno[1]), os.strerror(int(errno[1])), str(path)) from error
        raise
    release_pages(tensors.values())


def encode_header(
    tensors: Tensors, names: Iterable[str], metadata: tuple[str, str] = _FEDASR_METADATA
) -> bytes:
    """Return the start of a safetensors file in which the tensors `names` follow, in that order."""
    header: dict[str, dict] = {"__metadata__": dict([metadata])}
    offset = 0
    for name in names:
        tensor = tensors[name]
        dtype = "BOOL" if tensor.dtype == bool else f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"
        offsets = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    return len(encoded).to_bytes(8, "little") + encoded


def write_merged_tensors(path: Path, tensors: Tensors) -> None:
    """Write a safetensors file with the adapters merged. Unlike `save_file`, hold one tensor at a time."""
    names = sorted(list_merged_names(tensors), key=lambda name: -tensors[name].itemsize)  # For alignment.
    with path.open("xb") as file:
        file.write(encode_header(tensors, names, TRANSFORMERS_METADATA))
        for name in names:
            file.write(np.ascontiguousarray(merge_tensor(tensors, name)).data)
            release_pages([tensors[name]])


def read_weights(paths: Iterable[Path]) -> Tensors:
    """Read safetensors or .bin files, as fp32 and integers. The arrays may be read-only memory maps."""
    tensors: Tensors = {}
    for path in paths:
        try:
            mapped_tensors = map_tensors(path) if path.suffix == ".safetensors" else None
            tensors |= mapped_tensors or _map_converted_copy(path) or _convert_weights(path)
        except SafetensorError as error:
            message = f"{path}: not a readable weights file. Copy or download it again."
            raise CheckpointError(message) from error
    return tensors


def is_in_hub_cache(path: Path) -> bool:
    """Return whether `path` is a downloaded file or its converted copy. Neither is ever overwritten."""
    return bool(get_revision(path.parent)) or path.match(f"models--*/{CONVERTED_DIRECTORY_NAME}/*")


def run_torch_module(module: str, paths: list[Path], failure_message: str) -> str:
    """Run `module` on `paths` in a subprocess, so that the server never imports torch. Return stdout."""
    result = subprocess.run(
        [sys.executable, "-m", module, *paths], capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise CheckpointError(f"{paths[0]}: {failure_message}: {cause}")
    return result.stdout


def _map_converted_copy(path: Path) -> Tensors | None:
    """Convert a file of the hub cache once for all processes. Return None for any other file."""
    if not get_revision(path.parent):
        return None
    directory, status = path.parent.resolve().parents[1] / CONVERTED_DIRECTORY_NAME, path.stat()
    copy_path = directory / f"{path.resolve().name}-{status.st_size}-{status.st_mtime_ns}.safetensors"
    with suppress(OSError), path.open("rb") as lock:  # The cache may be read-only or full.
        fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(FileNotFoundError, SafetensorError):
            return map_tensors(copy_path)
        with atomic_write(copy_path) as temporary_path:
            write_tensors(temporary_path, _convert_weights(path))
        return map_tensors(copy_path)
    return None


def _convert_weights(path: Path) -> Tensors:
    tensors = read_tensors(path) if _is_numpy_readable(path) else _read_with_torch(path)
    return {n: x.astype(np.float32, copy=False) if x.dtype.kind == "f" else x for n, x in tensors.items()}


def _is_numpy_readable(path: Path) -> bool:
    if path.suffix != ".safetensors":
        return False
    with safe_open(path, "np") as file:
        return all(file.get_slice(name).get_dtype() != "BF16" for name in file.keys())  # noqa: SIM118


def _read_with_torch(path: Path) -> Tensors:
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "converted.safetensors")
        run_torch_module("fl_app.models.convert_weights", [path, output_path], "cannot convert the weights")
        return read_tensors(output_path)
