"""Resolves a model name to a local directory, downloading from the Hugging Face hub where necessary."""

import glob
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fl_app.errors import UserError
from fl_app.models.model_files import (
    list_file_names,
    list_missing_tokenizer_files,
    read_feature_extractor_config,
    read_json,
    select_weight_names,
)

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_COMMIT_HASH = re.compile(r"[0-9a-f]{40}")


class ModelUnavailable(UserError):
    """A model is not on this host and cannot be downloaded."""


def resolve_model_directory(name: str | Path) -> Path:
    """Return the directory of `name`, a path or a hub id. A cached model needs no network."""
    path = Path(name)
    if path.is_dir():
        return path
    if _HUB_ID.fullmatch(str(name)):
        with suppress(ValueError):
            if snapshot := find_cached_snapshot(str(name)):
                return snapshot
            if not path.parent.is_dir():  # A mistyped local path must not be sent to the hub.
                return download_snapshot(str(name))
    raise ModelUnavailable(
        f"{name}: no such directory. Expected a model directory, or a hub id such as openai/whisper-small."
    )


def find_cached_snapshot(hub_id: str, revision: str | None = None) -> Path | None:
    """Return a complete cached snapshot: that of `revision`, or else of `main`, or else the newest.

    Makes no network request. Raises ValueError for a `hub_id` that the hub does not allow.
    """
    from huggingface_hub import constants, try_to_load_from_cache
    from huggingface_hub.file_download import repo_folder_name

    config_path = try_to_load_from_cache(hub_id, "config.json", revision=revision)
    snapshots = [Path(config_path).parent] if isinstance(config_path, str) else []
    if revision is None:
        repository = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=hub_id, repo_type="model"))
        snapshots += sorted(repository.glob("snapshots/*/"), key=lambda path: -path.stat().st_mtime)
    return next((snapshot for snapshot in snapshots if _is_complete(hub_id, snapshot)), None)


def download_snapshot(hub_id: str, revision: str | None = None) -> Path:
    """Return a complete snapshot of the commit `revision`, without a network request if one is cached.

    Without `revision`, any complete cached snapshot is returned, or else the hub's `main` is downloaded.
    """
    from huggingface_hub import snapshot_download

    if revision is not None and not _COMMIT_HASH.fullmatch(revision):
        raise ModelUnavailable(f"{hub_id}: expected `revision` to be 40 hex digits, found {revision!r}.")
    description = f"{hub_id} at revision {revision}" if revision else hub_id
    with translate_hub_errors(description, "Without access to the hub, give the model a local directory."):
        if snapshot := find_cached_snapshot(hub_id, revision):
            return snapshot
        # This call also caches the file listing of the commit.
        snapshot = Path(snapshot_download(hub_id, revision=revision, allow_patterns=["config.json"]))
        if (names := _read_cached_listing(hub_id, snapshot)) is None:
            raise ConnectionError("the hub is unreachable, and the cached snapshot is incomplete")
        if "config.json" not in names:
            raise FileNotFoundError("the repository has no config.json")
        _download_files(hub_id, snapshot, _select_config_names(names))
        if not (weight_names := select_weight_names(snapshot, names)):
            raise FileNotFoundError("the repository has neither model.safetensors nor pytorch_model.bin")
        _download_files(hub_id, snapshot, weight_names)
    return snapshot


def download_subdirectory(
    hub_id: str, snapshot: Path, subdirectory: str, select_names: Callable[[list[str]], list[str]]
) -> None:
    """Download the files that `select_names` selects from `subdirectory`, if the commit has one."""
    from huggingface_hub import snapshot_download

    prefix = f"{subdirectory}/"
    with translate_hub_errors(f"{prefix} of {hub_id}", "Retry with access to the hub."):
        listing = _read_cached_listing(hub_id, snapshot)
        cached_names = list_file_names(snapshot / subdirectory)
        # Release 0.1.0 cached only the JSON files of a subdirectory, possibly without a listing.
        if listing is None and cached_names and all(name.endswith(".json") for name in cached_names):
            snapshot_download(hub_id, revision=snapshot.name, allow_patterns=["config.json"])
            listing = _read_cached_listing(hub_id, snapshot)
        if names := [path.removeprefix(prefix) for path in listing or [] if path.startswith(prefix)]:
            _download_files(hub_id, snapshot, [prefix + name for name in select_names(names)])


def get_revision(model_directory: Path) -> str | None:
    """Return the commit hash of a snapshot in a hub cache, and None for any other directory."""
    path = model_directory.resolve()
    is_snapshot = path.match("models--*/snapshots/*") and _COMMIT_HASH.fullmatch(path.name)
    return path.name if is_snapshot else None


@contextmanager
def translate_hub_errors(description: str, advice: str) -> Iterator[None]:
    """Raise ModelUnavailable, with a one-line message, for any failure of the hub client."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        yield
    except Exception as error:  # The errors of huggingface_hub, httpx2 and hf_xet share no other base class.
        # LocalEntryNotFoundError only reports the cache miss that followed the failed request.
        root_error = (isinstance(error, LocalEntryNotFoundError) and error.__cause__) or error
        lines = [line for line in str(root_error).splitlines() if line.strip()]
        cause = lines[0].rstrip(". ") if lines else type(root_error).__name__
        if type(error).__name__ == "ProxyError":
            cause = f"the proxy refused the connection ({cause})"
        raise ModelUnavailable(f"Cannot download {description}: {cause}. {advice}") from error


def _read_cached_listing(hub_id: str, snapshot: Path) -> list[str] | None:
    """Return the commit's file paths, or None for a snapshot that was cached without its listing."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return [entry.path for entry in get_cached_repo_tree(hub_id, revision=snapshot.name)]
    except CachedRepoTreeNotFoundError:
        return None


def _select_config_names(names: Collection[str]) -> list[str]:
    """Select every top-level JSON file, because a model's pinned sha256 covers them all."""
    selected = [name for name in names if name.endswith(".json") and "/" not in name]
    return [*selected, "merges.txt"] if "merges.txt" in names and "tokenizer.json" not in names else selected


def _is_complete(hub_id: str, snapshot: Path) -> bool:
    present_names = list_file_names(snapshot)
    listing = _read_cached_listing(hub_id, snapshot)
    weight_names = select_weight_names(snapshot, listing or present_names)
    if not weight_names or not present_names.issuperset(["config.json", *weight_names]):
        return False
    if listing:
        return present_names.issuperset(_select_config_names(listing))
    # transformers caches no listing, and only the files of the classes that it was asked to load.
    config = read_json(snapshot / "config.json")
    if config.get("model_type") == "whisper" and list_missing_tokenizer_files(snapshot):
        return False
    has_vocabulary = not present_names.isdisjoint(("vocab.json", "tokenizer.json"))
    if "ForCTC" in str(config.get("architectures")) and not has_vocabulary:
        return False
    return bool(read_feature_extractor_config(snapshot))


def _download_files(hub_id: str, snapshot: Path, names: Collection[str]) -> None:
    """Download those of `names` that are not in `snapshot` yet."""
    from huggingface_hub import snapshot_download

    if patterns := [glob.escape(name) for name in names if not (snapshot / name).is_file()]:
        snapshot_download(hub_id, revision=snapshot.name, allow_patterns=patterns)
    if missing_names := [name for name in names if not (snapshot / name).is_file()]:
        raise FileNotFoundError(f"the hub did not supply {missing_names[0]}")
