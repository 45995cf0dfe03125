"""The checkpoint writer, against the safetensors library's reader."""

import errno
import fcntl
import os

import numpy as np
import pytest
from safetensors.numpy import load_file

from fl_app.federation.host.direct_write import write_tensors_direct

RNG = np.random.default_rng(0)
TENSORS = {
    "flag": np.array([True, False, True]),
    "large": RNG.random((1500, 1501), np.float32),
    "transposed": RNG.random((3, 5), np.float32).T,
    "empty": np.zeros((0, 4), np.float32),
    "step": np.array(7, np.float32),
    "done": np.array([1, 2, 3]),
    "scale": np.array(0.5),
}


def assert_round_trip(path, tensors):
    write_tensors_direct(path, tensors)
    actual = load_file(path)
    assert actual.keys() == tensors.keys()
    for name, expected in tensors.items():
        np.testing.assert_array_equal(actual[name], expected, strict=True)


@pytest.mark.parametrize("tensors", [TENSORS, {}])
def test_safetensors_reads_the_written_tensors(tmp_path, tensors):
    assert_round_trip(tmp_path / "file", tensors)


def test_short_writes_lose_nothing(tmp_path, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:1_000_001]))
    assert_round_trip(tmp_path / "file", TENSORS)


def test_a_file_system_without_direct_io_gets_buffered_writes(tmp_path, monkeypatch):
    def reject(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(fcntl, "fcntl", reject)
    assert_round_trip(tmp_path / "file", TENSORS)


def test_a_full_disk_raises_its_errno(tmp_path, monkeypatch):
    def reject(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "write", reject)
    with pytest.raises(OSError, match="No space left"):
        write_tensors_direct(tmp_path / "file", TENSORS)
