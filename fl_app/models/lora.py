"""Low-rank adapters as NumPy arrays: a linear layer with the weight W computes with W + BA.

Axes: O outputs, I inputs, R rank. The tensors have PEFT's names, and its scale is 1.
"""

import numpy as np

A_SUFFIX, B_SUFFIX = ".lora_A.weight", ".lora_B.weight"
MAX_RANK = 256
# A sum of MAX_RANK products of two such integers fits the 53 bits of fp64.
_FIXED_POINT_BITS = 22
_MERGE_BLOCK_VALUES = 1 << 16  # Small enough to stay in the CPU's cache.

type _Tensors = dict[str, np.ndarray]


def is_adapter_name(name: str) -> bool:
    """Return whether `name` is that of an A or B matrix."""
    return name.endswith((A_SUFFIX, B_SUFFIX))


def list_adapted_modules(tensors: _Tensors) -> list[str]:
    """Return the sorted names of the linear modules that have an adapter in `tensors`."""
    return sorted(name.removesuffix(A_SUFFIX) for name in tensors if name.endswith(A_SUFFIX))


def list_merged_names(tensors: _Tensors) -> list[str]:
    """Return the sorted names of the tensors that remain after merging."""
    return sorted(name for name in tensors if not is_adapter_name(name))


def merge_tensor(tensors: _Tensors, name: str) -> np.ndarray:
    """Return the tensor `name` with its adapter added, if it has one.

    Hosts sign the hash of the result, so it must not depend on the BLAS library. A and B are therefore
    rounded to fixed point, which makes their product exact in fp64 in any order of summation.
    """
    weight_OI, module = tensors[name], name.removesuffix(".weight")
    if module + B_SUFFIX not in tensors or not tensors[module + B_SUFFIX].any():
        return weight_OI
    a_RI, b_OR = _round_to_fixed_point(tensors[module + A_SUFFIX], 0), tensors[module + B_SUFFIX]
    b_OR, merged_OI = _round_to_fixed_point(b_OR, 1), np.empty(weight_OI.shape, np.float32)
    row_count = max(1, _MERGE_BLOCK_VALUES // weight_OI.shape[1])
    for start in range(0, len(weight_OI), row_count):
        rows = slice(start, start + row_count)
        block = b_OR[rows] @ a_RI
        block += 0.0  # The sign of a zero product depends on the library.
        block += weight_OI[rows]
        merged_OI[rows] = block
    return merged_OI


def merge_adapters(tensors: _Tensors) -> _Tensors:
    """Return `tensors` with each adapter added to its weight. The other arrays are not copied."""
    return {name: merge_tensor(tensors, name) for name in tensors if not is_adapter_name(name)}


def _round_to_fixed_point(matrix: np.ndarray, rank_axis: int) -> np.ndarray:
    """Round to fp64 multiples of a power of two that is constant along `rank_axis`."""
    exponents = np.frexp(np.abs(matrix).max(rank_axis, keepdims=True))[1] - _FIXED_POINT_BITS
    return np.ldexp(np.rint(np.ldexp(matrix.astype(np.float64), -exponents)), exponents)
