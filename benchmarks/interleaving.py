"""Times workloads in alternation, each in its own process, so that none inherits another's settings."""

import ctypes
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context
from statistics import median
from typing import Any

from table import print_progress

Workload = Callable[[], Callable[[], Any]]  # Does its set-up, and returns a function that runs one pass.

_pass_function: Callable[[], Any]


@dataclass(frozen=True)
class Timing:
    """Wall time on a GPU, and CPU time otherwise. `peak_gib` and `result` are those of the last pass."""

    first_s: float
    later_s: float  # The median of the passes after the first.
    peak_gib: float
    result: Any


def run_interleaved(workloads: Mapping[str, Workload], pass_count: int, threads: int) -> dict[str, Timing]:
    with ExitStack() as stack:
        scratch, context = stack.enter_context(tempfile.TemporaryDirectory()), get_context("spawn")
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, context, _set_up, (workload, threads, scratch)))
            for name, workload in workloads.items()
        }
        passes: dict[str, list[tuple[float, float, Any]]] = {name: [] for name in workloads}
        for number in range(1, pass_count + 1):
            for name, pool in pools.items():
                passes[name].append(pool.submit(_time_pass).result())
                print_progress(f"pass {number}, {name}: {passes[name][-1][0]:.2f} s")
    return {
        name: Timing(items[0][0], median(item[0] for item in items[1:] or items), *items[-1][1:])
        for name, items in passes.items()
    }


def restore_kernel_caches() -> None:
    """Give a baseline the default oneDNN cache sizes, which fedasr reduces. Huge pages stay enabled."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.pop(name, None)


def _set_up(workload: Workload, threads: int, directory: str) -> None:
    import torch

    global _pass_function
    # An empty compiler cache keeps the first pass cold when the benchmark is repeated.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=directory)
    torch.set_num_threads(threads)
    _pass_function = workload()


def _time_pass() -> tuple[float, float, Any]:
    import torch

    if not torch.cuda.is_available():
        start_s = time.process_time()
        result = _pass_function()
        duration_s = time.process_time() - start_s
        ctypes.CDLL(None).malloc_trim(0)  # Idle workloads must leave memory for the running one.
        return duration_s, 0, result
    torch.cuda.reset_peak_memory_stats()
    start_s = time.perf_counter()
    result = _pass_function()
    torch.cuda.synchronize()
    duration_s = time.perf_counter() - start_s
    torch.cuda.empty_cache()
    return duration_s, torch.cuda.max_memory_allocated() / 2**30, result
