"""Simulates a host's PCI bus, NVIDIA driver and CUDA runtime."""

from types import SimpleNamespace

import torch

from fl_app.models import device

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CAPABILITIES = {"V100": (7, 0), "T4": (7, 5), "L4": (8, 9), "H100": (9, 0), "Future": (13, 0)}
NVIDIA_GPU, NVIDIA_AUDIO, INTEL_GPU = ("0x10de", "0x030200"), ("0x10de", "0x040300"), ("0x8086", "0x030000")


def simulate_host(
    monkeypatch,
    directory,
    gpu_names=(),
    *,
    pci_devices=(NVIDIA_GPU,),
    driver_version="580.65.06",
    cuda_version="13.2",
    memory_bytes=16e9,
):
    """`gpu_names` are the GPUs that CUDA reports. `directory` receives the simulated /sys and /proc files."""
    directory.mkdir(exist_ok=True)
    for index, (vendor, device_class) in enumerate(pci_devices):
        (pci_directory := directory / "pci" / str(index)).mkdir(parents=True)
        (pci_directory / "vendor").write_text(f"{vendor}\n")
        (pci_directory / "class").write_text(f"{device_class}\n")
    if driver_version:
        (directory / "version").write_text(
            f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver_version}\nGCC version:  12.2.0\n"
        )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device, "PCI_DEVICES_DIRECTORY", directory / "pci")
    monkeypatch.setattr(device, "DRIVER_VERSION_FILE", directory / "version")
    monkeypatch.setattr(torch.version, "cuda", cuda_version)

    def get_properties(index):
        major, minor = CAPABILITIES[gpu_names[index]]
        return SimpleNamespace(name=gpu_names[index], major=major, minor=minor, total_memory=memory_bytes)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpu_names))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpu_names))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ARCHITECTURES)
    monkeypatch.setattr(torch.cuda, "get_device_properties", get_properties)
