"""Read-only memory maps of safetensors files. Processes that map one file share its pages."""

import json
import mmap
import os
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import safe_open

_DTYPES = {"F32": "<f4", "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?"}
_LENGTH_BYTES = 8  # A file starts with the length of its JSON header.


class MappedFile(mmap.mmap):
    """The map of a whole file. It stays valid if the file is deleted, or is replaced by renaming."""

    path: Path
    descriptor: int
    _initial_state: tuple[int, int]
    _address: int
    _names: dict[int, str]  # By offset.

    @classmethod
    def open(cls, path: Path) -> Self:
        """Map `path`."""
        with path.open("rb") as stream:
            file = cls(stream.fileno(), 0, access=mmap.ACCESS_READ)
            file.path, file.descriptor = path, os.dup(stream.fileno())
        weakref.finalize(file, os.close, file.descriptor)
        file._initial_state, file._names = file._read_state(), {}
        file._address = np.frombuffer(file, np.uint8).ctypes.data
        return file

    def create_arrays(self) -> dict[str, np.ndarray] | None:
        """Return the tensors, or None if one is unaligned or is neither fp32 nor of an integer type."""
        data_offset = _LENGTH_BYTES + int.from_bytes(self[:_LENGTH_BYTES], "little")
        header = json.loads(self[_LENGTH_BYTES:data_offset])
        header.pop("__metadata__", None)
        if any(entry["dtype"] not in _DTYPES for entry in header.values()):
            return None
        arrays = {}
        for name, entry in sorted(header.items()):
            offset = data_offset + entry["data_offsets"][0]
            array = arrays[name] = np.ndarray(entry["shape"], _DTYPES[entry["dtype"]], self, offset)
            if array.size:
                self._names[offset] = name
        return arrays if all(array.flags.aligned for array in arrays.values()) else None

    def get_name(self, array: np.ndarray) -> str:
        """Return the name in the file of a non-empty array from `create_arrays`."""
        return self._names[array.ctypes.data - self._address]

    def release_pages(self, array: np.ndarray) -> None:
        """Remove the pages of `array` from this process's resident set. They stay in the page cache."""
        offset = array.ctypes.data - self._address
        margin = offset % mmap.PAGESIZE
        self.madvise(mmap.MADV_DONTNEED, offset - margin, array.nbytes + margin)

    def has_changed(self) -> bool:
        """Return whether the file has been written to since it was mapped, which changes the arrays."""
        return self._read_state() != self._initial_state

    def _read_state(self) -> tuple[int, int]:
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_mtime_ns  # A new hard link would change st_ctime.


def map_tensors(path: Path) -> dict[str, np.ndarray] | None:
    """Return read-only arrays on a safetensors file, or None if its tensors need a conversion."""
    with safe_open(path, "np"):  # Validates the header against the size of the file.
        return MappedFile.open(path).create_arrays()


def get_mapped_file(array: np.ndarray) -> MappedFile | None:
    """Return the file of which `array` is one whole tensor, or None."""
    return array.base if isinstance(array.base, MappedFile) and array.size else None


def list_mapped_files(arrays: Iterable[np.ndarray]) -> list[MappedFile]:
    """Return each file that holds one of `arrays`, in order of first use."""
    return list({id(file): file for array in arrays if (file := get_mapped_file(array))}.values())


def release_pages(arrays: Iterable[np.ndarray]) -> None:
    """Apply `MappedFile.release_pages` to those of `arrays` that are memory-mapped."""
    for array in arrays:
        if file := get_mapped_file(array):
            file.release_pages(array)
