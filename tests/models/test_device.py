import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from fl_app.models.device import GpuUnusable, check_gpus, choose_accelerator, choose_compute_dtype
from tests import gpus


@pytest.fixture
def simulate_host(monkeypatch, tmp_path):
    return partial(gpus.simulate_host, monkeypatch, tmp_path)


@pytest.mark.parametrize(
    ("gpu_names", "expected"),
    [
        (["T4"], torch.float16),
        (["L4"], torch.bfloat16),
        (["Future"], torch.bfloat16),
        (["H100", "T4"], torch.float16),
    ],
)
def test_the_dtype_is_supported_by_every_gpu_in_use(simulate_host, monkeypatch, gpu_names, expected):
    simulate_host(gpu_names)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(len(gpu_names)))
    check_gpus(len(gpu_names))
    assert choose_compute_dtype() == expected


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ({"gpu_names": ["V100"]}, "V100 has compute capability 7.0, but .* only for sm_75"),
        ({"driver_version": "535.183.01"}, "no device with driver 535.183.01.* a driver for CUDA 13"),
        ({"driver_version": None}, "no NVIDIA driver is loaded"),
        ({"cuda_version": None}, "built without CUDA"),
    ],
)
def test_an_unusable_gpu_is_an_error(simulate_host, host, expected):
    simulate_host(**host)
    with pytest.raises(GpuUnusable, match=f"{expected}.*set CUDA_VISIBLE_DEVICES to an empty value"):
        choose_accelerator()


def test_a_gpu_index_that_does_not_exist_is_an_error(simulate_host, monkeypatch):
    simulate_host()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    with pytest.raises(GpuUnusable, match=r"CUDA_VISIBLE_DEVICES \(7\)"):
        check_gpus(1)


def test_only_the_gpus_in_use_are_checked(simulate_host):
    simulate_host(["H100", "V100"])
    check_gpus(1)
    with pytest.raises(GpuUnusable, match="V100"):
        check_gpus(2)
    with pytest.raises(GpuUnusable, match="`processes` is 3, but the number of visible GPUs is 2"):
        check_gpus(3)


@pytest.mark.parametrize(
    ("pci_devices", "visible_devices"),
    [([gpus.NVIDIA_GPU], ""), ([gpus.NVIDIA_GPU], "-1"), ([gpus.INTEL_GPU, gpus.NVIDIA_AUDIO], None)],
)
def test_the_cpu_is_used_on_request_or_without_a_gpu(
    simulate_host, monkeypatch, pci_devices, visible_devices
):
    simulate_host(pci_devices=pci_devices)
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    check_gpus(2)
    assert choose_compute_dtype() == torch.float32


@pytest.mark.parametrize(
    "entry_point",
    ["from fl_app.cli.main import main as run", "from fl_app.recognition import open_recogniser as run"],
)
def test_entry_points_order_gpus_as_a_job_process_does_and_imports_do_not(entry_point):
    script = f"""
import contextlib, os
{entry_point}
print(os.environ["CUDA_DEVICE_ORDER"])
with contextlib.suppress(BaseException):
    run(["no-such-command"] if run.__name__ == "main" else "/no/such/model")
print(os.environ["CUDA_DEVICE_ORDER"])
"""
    environment = os.environ | {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["FASTEST_FIRST", "PCI_BUS_ID"]
