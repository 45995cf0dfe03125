"""Downloads and revisions, against a mock hub."""

import json
import shutil
import sys

import pytest

from fl_app.models.hashing import hash_model_directory
from fl_app.models.hub import (
    ModelUnavailable,
    download_snapshot,
    find_cached_snapshot,
    get_revision,
    resolve_model_directory,
)
from tests.mock_hub import HUB_ID, enable_denying_proxy, serve_hub

CONFIG_FILES = {
    "config.json": b'{"architectures": ["Wav2Vec2ForCTC"]}',
    "preprocessor_config.json": b'{"do_normalize": false}',
    "vocab.json": b'{"a": 0}',
}
MODEL_FILES = CONFIG_FILES | {"model.safetensors": b"weights"}
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
BIN_SHARDS = ["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"]
FP32_SHARDS = [name.replace("model", "model.fp32") for name in SHARDS]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve_hub(monkeypatch, tmp_path / "cache") as server:
        yield server


def create_files(names):
    return {name: json.dumps({"name": name}).encode() for name in names}


@pytest.mark.parametrize(
    ("expected", "unused"),
    [
        (["model.safetensors"], [*FP32_SHARDS, "pytorch_model.bin", "onnx/config.json", "training_args.bin"]),
        (["model.safetensors", "merges.txt", "results[1].json"], ["README.md", "language_model/3gram.arpa"]),
        (["model.safetensors", "tokenizer.json"], ["merges.txt"]),
        (SHARDS, [*FP32_SHARDS, "model.fp16.safetensors"]),
        (BIN_SHARDS, ["pytorch_model.fp32.bin", "adapter.deu.safetensors"]),
        (["model.fp16.safetensors"], []),
    ],
)
def test_download_selects_one_copy_of_the_weights(hub, expected, unused):
    hub.add_commit(CONFIG_FILES | create_files(expected + unused))
    snapshot = download_snapshot(HUB_ID)
    assert sorted(hub.downloaded_names) == sorted([*CONFIG_FILES, *expected])
    assert find_cached_snapshot(HUB_ID) == snapshot


@pytest.mark.parametrize("denied_name", [*SHARDS, "vocab.json"])
def test_interrupted_download_is_resumed(hub, denied_name):
    files = CONFIG_FILES | create_files(SHARDS)
    hub.add_commit(files)
    hub.denied_names = {denied_name}
    with pytest.raises(ModelUnavailable, match=r"Cannot download some/model: .*403"):
        resolve_model_directory(HUB_ID)
    assert find_cached_snapshot(HUB_ID) is None
    hub.denied_names = set()
    assert {path.name: path.read_bytes() for path in resolve_model_directory(HUB_ID).iterdir()} == files
    assert sorted(hub.downloaded_names) == sorted(files)


def test_revision_selects_the_commit(hub, tmp_path):
    old_revision = hub.add_commit(MODEL_FILES)
    new_revision = hub.add_commit(MODEL_FILES | {"model.safetensors": b"new weights"})
    assert get_revision(download_snapshot(HUB_ID)) == new_revision
    snapshot = download_snapshot(HUB_ID, old_revision)
    assert get_revision(snapshot) == old_revision
    assert (snapshot / "model.safetensors").read_bytes() == b"weights"
    assert get_revision(download_snapshot(HUB_ID)) == new_revision
    assert get_revision(shutil.copytree(snapshot, tmp_path / "snapshots" / old_revision)) is None
    with pytest.raises(ModelUnavailable, match=f"at revision {'0' * 40}: 404"):
        download_snapshot(HUB_ID, "0" * 40)
    with pytest.raises(ModelUnavailable, match="40 hex digits, found 'main'"):
        download_snapshot(HUB_ID, "main")


@pytest.mark.parametrize("has_listing", [True, False])
@pytest.mark.parametrize("is_pinned", [True, False])
def test_complete_snapshot_needs_no_network(hub, monkeypatch, has_listing, is_pinned):
    revision = hub.add_commit(MODEL_FILES)
    snapshot = download_snapshot(HUB_ID, revision if is_pinned else None)
    expected_hash = hash_model_directory(snapshot)
    if not has_listing:
        shutil.rmtree(snapshot.parents[1] / "trees")
    enable_denying_proxy(monkeypatch, hub)
    assert (
        download_snapshot(HUB_ID)
        == download_snapshot(HUB_ID, revision)
        == resolve_model_directory(HUB_ID)
        == snapshot
    )
    assert hub.requests == []
    assert hash_model_directory(snapshot) == expected_hash


@pytest.mark.parametrize("missing_name", [*CONFIG_FILES, *SHARDS])
def test_partial_snapshot_without_a_listing_is_completed(hub, missing_name):
    hub.add_commit(CONFIG_FILES | create_files(SHARDS))
    snapshot = download_snapshot(HUB_ID)
    shutil.rmtree(snapshot.parents[1] / "trees")
    (snapshot / missing_name).unlink()
    assert find_cached_snapshot(HUB_ID) is None
    assert (download_snapshot(HUB_ID) / missing_name).is_file()


def test_snapshot_with_only_tokenizer_json_is_complete(hub):
    hub.add_commit({name.replace("vocab", "tokenizer"): body for name, body in MODEL_FILES.items()})
    snapshot = download_snapshot(HUB_ID)
    shutil.rmtree(snapshot.parents[1] / "trees")
    assert find_cached_snapshot(HUB_ID) == snapshot


def test_denying_proxy_is_named(hub, monkeypatch):
    enable_denying_proxy(monkeypatch, hub)
    with pytest.raises(ModelUnavailable, match=f"^Cannot download {HUB_ID}: the proxy refused .*403"):
        download_snapshot(HUB_ID)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="fl_app.voice needs Python 3.14")
def test_denying_proxy_is_named_for_the_speaker_encoder(hub, monkeypatch):
    from fl_app.voice.speaker_embedding import DEFAULT_MODEL, find_encoder

    enable_denying_proxy(monkeypatch, hub)
    with pytest.raises(ModelUnavailable, match=f"^Cannot download {DEFAULT_MODEL}: the proxy refused .*403"):
        find_encoder(DEFAULT_MODEL)


@pytest.mark.parametrize("response", [(200, b"<html>Sign in</html>"), (200, b"{}"), (401, b""), (403, b"")])
def test_any_hub_error_is_a_one_line_message(hub, response):
    hub.forced_response = response
    with pytest.raises(ModelUnavailable, match=r"\ACannot download some/model: .+ local directory\.\Z"):
        download_snapshot(HUB_ID)


@pytest.mark.parametrize("missing_name", ["config.json", "model.safetensors"])
def test_repository_without_a_model_is_rejected(hub, missing_name):
    hub.add_commit({name: body for name, body in MODEL_FILES.items() if name != missing_name})
    with pytest.raises(ModelUnavailable, match=f"the repository has .*{missing_name}"):
        download_snapshot(HUB_ID)
