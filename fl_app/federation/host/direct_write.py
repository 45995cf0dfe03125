"""Writes a safetensors file with direct I/O, for checkpoints that are read only after a failure.

Filling the page cache takes several times the CPU time of the write itself, and evicts cached features.
"""

import errno
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from fl_app.models.tensor_files import Tensors, encode_header

_BUFFER_BYTES = 4 << 20  # A multiple of every device's block size, as direct I/O requires.
_O_DIRECT = getattr(os, "O_DIRECT", 0)


def write_tensors_direct(path: Path, tensors: Tensors) -> None:
    """Write `tensors` to `path`. A file system without direct I/O gets buffered writes."""
    pages = mmap.mmap(-1, _BUFFER_BYTES, mmap.MAP_PRIVATE)  # Page-aligned, as direct I/O requires.
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    buffer, used_bytes = np.frombuffer(pages, np.uint8), 0
    with path.open("wb", buffering=0) as file:
        with suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETFL, _O_DIRECT)
        for section in _iter_sections(tensors):
            while count := min(len(section), len(buffer) - used_bytes):
                buffer[used_bytes : used_bytes + count] = section[:count]
                section, used_bytes = section[count:], used_bytes + count
                if used_bytes == len(buffer):
                    _write_all(file.fileno(), buffer)
                    used_bytes = 0
        _write_all(file.fileno(), buffer[:used_bytes])


def _iter_sections(tensors: Tensors) -> Iterator[np.ndarray]:
    """Yield the bytes of the header, then of each tensor. Wider types come first, which aligns them all."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    yield np.frombuffer(encode_header(tensors, names), np.uint8)
    for name in names:
        yield tensors[name].ravel().view(np.uint8)


def _write_all(descriptor: int, data: np.ndarray) -> None:
    while len(data):
        try:
            data = data[os.write(descriptor, data.data) :]
        except OSError as error:
            if error.errno != errno.EINVAL or not fcntl.fcntl(descriptor, fcntl.F_GETFL) & _O_DIRECT:
                raise
            # Direct I/O rejects an unaligned length or offset: the end of the file, or after a short write.
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
