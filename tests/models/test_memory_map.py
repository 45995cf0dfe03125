"""Weights are read as shared, read-only memory maps."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from fl_app.models.hashing import hash_tensors
from fl_app.models.memory_map import get_mapped_file
from fl_app.models.tensor_files import (
    CONVERTED_DIRECTORY_NAME,
    read_tensors,
    read_weights,
    write_merged_tensors,
    write_tensors,
)
from tests.tiny import move_to_hub_cache

TENSORS = {"weight": np.arange(6, dtype=np.float32).reshape(2, 3), "count": np.array(2**40 + 1)}


def get_resident_kib(path):
    return sum(
        map(
            int,
            re.findall(
                rf"{re.escape(str(path))}\n(?:.*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text()
            ),
        )
    )


def write_unaligned(path):
    write_tensors(path, TENSORS)
    data = path.read_bytes()
    length = int.from_bytes(data[:8], "little")
    path.write_bytes((length + 1).to_bytes(8, "little") + data[8 : 8 + length] + b" " + data[8 + length :])


WRITERS = {
    "unaligned.safetensors": write_unaligned,
    "fp16.safetensors": lambda path: write_tensors(
        path, TENSORS | {"weight": TENSORS["weight"].astype("f2")}
    ),
    "pytorch_model.bin": lambda path: torch.save({n: torch.tensor(x) for n, x in TENSORS.items()}, path),
}


@pytest.mark.parametrize("write", [write_tensors, write_merged_tensors])
def test_an_fp32_file_is_mapped_and_keeps_its_integers(tmp_path, write):
    write(path := tmp_path / "model.safetensors", TENSORS)
    tensors = read_weights([path])
    assert hash_tensors(tensors) == hash_tensors(read_tensors(path)) == hash_tensors(TENSORS)
    assert all(get_mapped_file(tensor) and not tensor.flags.writeable for tensor in tensors.values())


def test_the_hash_covers_an_integer_type():
    assert hash_tensors({"x": TENSORS["weight"]}) != hash_tensors({"x": TENSORS["weight"].view(np.int32)})


def test_hashing_leaves_no_page_resident(tmp_path):
    write_tensors(
        path := tmp_path / "model.safetensors", {name: np.ones(1 << 21, np.float32) for name in "ab"}
    )
    tensors = read_weights([path])
    assert tensors["a"].sum() and get_resident_kib(path) >= 8192
    hash_tensors(tensors)
    assert get_resident_kib(path) <= 2048  # The kernel maps neighbouring pages, up to a huge page.


@pytest.mark.parametrize("name", WRITERS)
def test_a_hub_file_that_needs_conversion_is_converted_once(tmp_path, name):
    (tmp_path / "model").mkdir()
    WRITERS[name](tmp_path / "model" / name)
    path = move_to_hub_cache(tmp_path / "model", tmp_path) / name
    first, second = read_weights([path]), read_weights([path])
    assert hash_tensors(first) == hash_tensors(second) == hash_tensors(TENSORS)
    [copy_path] = tmp_path.glob(f"models--*/{CONVERTED_DIRECTORY_NAME}/*")
    file = get_mapped_file(first["weight"])
    assert file.path == copy_path and Path(f"/proc/self/fd/{file.descriptor}").samefile(copy_path)


def test_an_unwritable_hub_cache_and_a_local_directory_are_converted_in_memory(tmp_path):
    (directory := tmp_path / "model").mkdir()
    write_unaligned(directory / "model.safetensors")
    local_tensors = read_weights([directory / "model.safetensors"])
    snapshot = move_to_hub_cache(directory, tmp_path)
    (snapshot.parents[1] / CONVERTED_DIRECTORY_NAME).touch()
    for tensors in (local_tensors, read_weights([snapshot / "model.safetensors"])):
        assert hash_tensors(tensors) == hash_tensors(TENSORS) and not get_mapped_file(tensors["weight"])


def test_a_map_survives_a_replacement_and_detects_a_write(tmp_path):
    write_tensors(path := tmp_path / "model.safetensors", TENSORS)
    replaced = read_weights([path])
    write_tensors(path, replaced | {"weight": replaced["weight"] + 1})
    assert hash_tensors(replaced) == hash_tensors(TENSORS)
    assert not get_mapped_file(replaced["weight"]).has_changed()
    overwritten = read_weights([path])
    path.write_bytes(b"")
    assert get_mapped_file(overwritten["weight"]).has_changed()
