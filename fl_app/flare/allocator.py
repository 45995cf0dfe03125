"""Settings of glibc's allocator. Page faults are expensive, so chunks reuse one heap."""

import ctypes

_SETTINGS = {"arena_max": 1, "mmap_threshold": 32 << 20, "trim_threshold": 128 << 20}
_MALLOPT_PARAMETERS = {"trim_threshold": -1, "mmap_threshold": -3, "arena_max": -8}  # From malloc.h.

# For job processes, whose models also get huge pages.
JOB_MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{name}={value}" for name, value in (_SETTINGS | {"hugetlb": 1}).items()
)


def configure_allocator() -> None:
    """Apply the settings to this process, for which GLIBC_TUNABLES comes too late."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for name, value in _SETTINGS.items():
            mallopt(_MALLOPT_PARAMETERS[name], value)


def release_free_memory() -> None:
    """Return the heap's free pages to the system. Using them again costs page faults."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
