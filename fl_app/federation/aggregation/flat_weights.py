"""A model's trainable tensors as one sequence of values, which is sent in chunks.

Chunks make a host's transfer memory independent of the model size and the index of sites.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.models.checkpoint import Tensors
from fl_app.models.hashing import hash_tensors

FP32 = np.dtype("<f4")
CHUNK_BYTES = 12 << 20  # From 10 MiB on, NVFlare streams bytes without packing them first.
_BLOCK_VALUES = 1 << 16  # Small enough to stay in the CPU's cache from one operation to the next.


class FlatWeights:
    """Takes ownership of `tensors`, orders them by name, and modifies them in place."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = {name: np.require(tensors[name], FP32, ["C", "W"]) for name in sorted(tensors)}
        self.size = sum(tensor.size for tensor in tensors.values())

    @cached_property
    def hash(self) -> str:
        return hash_tensors(self.tensors)

    def is_finite(self) -> bool:
        """Return whether no value is NaN or infinite."""
        return all(np.isfinite(tensor).all() for tensor in self.tensors.values())

    def list_chunks(self, dtype: np.dtype) -> list[slice]:
        """Return the range of each chunk when the values are sent as `dtype`."""
        length = CHUNK_BYTES // dtype.itemsize
        return [slice(start, min(start + length, self.size)) for start in range(0, self.size, length)]

    def get_chunk(self, dtype: np.dtype, index: int) -> slice:
        """Return the range of chunk `index`. Raises RequestRejected if there is none."""
        if index >= len(chunks := self.list_chunks(dtype)):
            raise RequestRejected(
                ErrorCode.BAD_REQUEST, f"Expected a chunk index below {len(chunks)}, found {index}."
            )
        return chunks[index]

    def iter_blocks(self, chunk: slice) -> Iterator[tuple[int, np.ndarray, slice]]:
        """Yield (tensor index, view of the tensor, range within `chunk`) for each cache-sized block."""
        offset = 0
        for index, tensor in enumerate(self.tensors.values()):
            stop = min(chunk.stop, offset + tensor.size)
            for start in range(max(chunk.start, offset), stop, _BLOCK_VALUES):
                end = min(start + _BLOCK_VALUES, stop)
                view = tensor.reshape(-1)[start - offset : end - offset]
                yield index, view, slice(start - chunk.start, end - chunk.start)
            offset += tensor.size

    def iter_mutable_blocks(self, chunk: slice) -> Iterator[tuple[int, np.ndarray, slice]]:
        """Like `iter_blocks`, but invalidates the cached hash."""
        vars(self).pop("hash", None)
        return self.iter_blocks(chunk)

    def read_chunk(self, chunk: slice) -> bytes:
        """Return the values in `chunk` as fp32 bytes."""
        return b"".join(view.data for _, view, _ in self.iter_blocks(chunk))

    def write_chunk(self, chunk: slice, values: np.ndarray) -> None:
        """Overwrite `chunk` with `values`."""
        for _, view, block_range in self.iter_mutable_blocks(chunk):
            view[:] = values[block_range]


def parse_chunk(payload: bytes, chunk: slice, dtype: np.dtype) -> np.ndarray | None:
    """Return `payload` as an array, or None if its size is not that of `chunk`."""
    return np.frombuffer(payload, dtype) if len(payload) == get_chunk_bytes(chunk, dtype) else None


def get_chunk_bytes(chunk: slice, dtype: np.dtype) -> int:
    """Return the size of `chunk` in bytes when it is sent as `dtype`."""
    return (chunk.stop - chunk.start) * dtype.itemsize
