"""Selects the device and the compute dtype, and copies data to the device."""

import os
import re
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from fl_app.errors import UserError

PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")
DRIVER_VERSION_FILE = Path("/proc/driver/nvidia/version")
_NVIDIA_VENDOR_ID, _DISPLAY_CLASS_PREFIX = "0x10de", "0x03"
_MIN_BF16_CAPABILITY = (8, 0)
_CPU_ADVICE = "To use the CPU instead, set CUDA_VISIBLE_DEVICES to an empty value."


class GpuUnusable(UserError):
    """The host has a GPU that the installed PyTorch cannot use, and the CPU was not requested."""


def choose_accelerator() -> Accelerator:
    """Select the GPU if there is one, or else the CPU. Raise GpuUnusable as `check_gpus` does."""
    check_gpus(_get_process_count())
    return Accelerator(cpu=not torch.cuda.is_available(), mixed_precision="no")


def choose_compute_dtype(gpu_count: int | None = None) -> torch.dtype:
    """Return the autocast dtype for the first `gpu_count` GPUs (default: one per training process)."""
    if not torch.cuda.is_available():
        return torch.float32
    capabilities = map(torch.cuda.get_device_capability, range(gpu_count or _get_process_count()))
    return torch.bfloat16 if min(capabilities) >= _MIN_BF16_CAPABILITY else torch.float16


def has_gpu() -> bool:
    """Return whether the host has a GPU that CUDA_VISIBLE_DEVICES does not hide, usable or not."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return torch.cuda.is_available() or (not is_hidden and _has_nvidia_gpu())


def check_gpus(gpu_count: int) -> None:
    """Raise GpuUnusable unless the first `gpu_count` GPUs work, the host has none, or all are hidden."""
    if not torch.cuda.is_available():
        if has_gpu():
            raise GpuUnusable(f"This host has an NVIDIA GPU, but {_diagnose_missing_cuda()} {_CPU_ADVICE}")
        return
    if gpu_count > (visible_count := torch.cuda.device_count()):
        raise GpuUnusable(
            f"`processes` is {gpu_count}, but the number of visible GPUs is {visible_count}. "
            "Lower `processes`, or list more GPUs in CUDA_VISIBLE_DEVICES."
        )
    architectures = torch.cuda.get_arch_list()
    for index in range(gpu_count):
        major, minor = torch.cuda.get_device_capability(index)
        if torch.version.cuda and not any(_is_compatible(name, major, minor) for name in architectures):
            raise GpuUnusable(
                f"{torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, but PyTorch "
                f"{torch.__version__} has kernels only for {', '.join(architectures)}. Install a PyTorch "
                f"build that supports sm_{major}{minor}, or select another GPU. {_CPU_ADVICE}"
            )


def read_driver_version() -> str | None:
    """Return the version of the loaded NVIDIA kernel module, or None if it is not loaded."""
    text = DRIVER_VERSION_FILE.read_text() if DRIVER_VERSION_FILE.exists() else ""
    match = re.search(r"\b\d{3,}(\.\d+)+", text)
    return match[0] if match else None


def _get_process_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _has_nvidia_gpu() -> bool:
    """The PCI bus lists a GPU even if its driver failed to load, as after a kernel upgrade."""
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA_VENDOR_ID
        and (device / "class").read_text().startswith(_DISPLAY_CLASS_PREFIX)
        for device in PCI_DEVICES_DIRECTORY.glob("*")
    )


def _diagnose_missing_cuda() -> str:
    if not torch.version.cuda:
        return f"PyTorch {torch.__version__} was built without CUDA. Install a CUDA build."
    requirement = f"PyTorch {torch.__version__} needs a driver for CUDA {torch.version.cuda.split('.')[0]}"
    if not (driver_version := read_driver_version()):
        return f"no NVIDIA driver is loaded. {requirement}."
    selection = os.environ.get("CUDA_VISIBLE_DEVICES", "unset")
    return (
        f"CUDA finds no device with driver {driver_version}. {requirement}: compare the CUDA version that "
        f"`nvidia-smi` prints. Also check CUDA_VISIBLE_DEVICES ({selection}), and `--gpus` in a container."
    )


def _is_compatible(architecture: str, major: int, minor: int) -> bool:
    """Machine code (`sm_86`) runs within its major version; PTX (`compute_86`) runs on any later GPU."""
    built_major, built_minor = divmod(int(re.sub(r"\D", "", architecture)), 10)
    is_ptx = architecture.startswith("compute_")
    return (built_major, built_minor) <= (major, minor) and (is_ptx or built_major == major)


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Copy `values` through pinned memory, because a pageable copy synchronises with the GPU."""
    values = torch.as_tensor(values)
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values
