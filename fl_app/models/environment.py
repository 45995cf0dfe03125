"""The environment variables that torch reads once per process."""

import os


def configure_torch_environment() -> None:
    """Set the variables. Each entry point calls this before it imports torch."""
    # oneDNN would cache kernels for every clip length, about 1 GB in total. 32 entries cover one clip.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
    # Huge pages: faulting in a large tensor 4 KB at a time costs more than most arithmetic on it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # NVFlare forces this order, which is that of nvidia-smi, in job processes. Every command must match it.
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
