"""Finds a dataset in the local Hugging Face caches, without writing to them or sending a request.

`hf download` leaves a snapshot of the repository in the hub cache. `load_dataset` leaves the files of one
configuration there, and an Arrow copy in the `datasets` cache, which is used if the snapshot is incomplete.
"""

import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import datasets.config
from datasets.naming import camelcase_to_snakecase
from huggingface_hub import get_cached_repo_tree
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from fl_app.corpus import dataset_files
from fl_app.corpus.dataset_files import DataFiles, IncompleteDatasetError, UnsupportedDatasetError
from fl_app.corpus.source_config import Location
from fl_app.errors import UserError

_MIN_COMMIT_PREFIX_LENGTH = 7
# `load_dataset` appends arguments such as `data_files`, or their hash, to the name of the configuration.
_CUSTOM_SUFFIX = re.compile(r"=|-[0-9a-f]{16}$")


def resolve_cached_dataset(location: Location) -> DataFiles:
    """Return the data files of the dataset, revision, configuration and splits that `location` names."""
    dataset = str(location.dataset)
    prepared_directories = _list_prepared_directories(dataset)
    commits = {path.name for path in [*location.path.glob("snapshots/*/"), *prepared_directories]}
    if not commits:
        raise UserError(
            f"The dataset {dataset} is in neither {location.path.parent} nor "
            f"{datasets.config.HF_DATASETS_CACHE}. {_format_download_advice(location)}"
        )
    commit = _resolve_revision(location, commits)
    prepared = {path.parent.parent.name: path for path in prepared_directories if path.name == commit}
    try:
        return _resolve_commit(location, commit, prepared)
    except IncompleteDatasetError as error:
        raise UserError(
            f"{error} {_format_download_advice(location)} To use only some splits, list them in `splits`."
        ) from error


def _resolve_commit(location: Location, commit: str, prepared: dict[str, Path]) -> DataFiles:
    """`prepared` maps configurations to their directories in the `datasets` cache."""
    snapshot = location.path / "snapshots" / commit
    card, configuration = dataset_files.DatasetCard(snapshot), location.configuration
    if card.configurations:
        configuration = card.select_configuration(configuration)
    elif prepared:
        requested_name = configuration or ("default" if "default" in prepared else None)
        configuration = dataset_files.select_configuration(location.path, sorted(prepared), requested_name)
    listing = _list_repository_files(location, commit)
    if configuration is None or configuration not in prepared:
        return dataset_files.resolve_directory(snapshot, configuration, location.splits, listing)
    if card.configurations or configuration == "default":
        with suppress(IncompleteDatasetError, UnsupportedDatasetError):
            data_files = dataset_files.resolve_directory(snapshot, configuration, location.splits, listing)
            if data_files.manifests:
                return data_files
    return dataset_files.resolve_prepared_directory(prepared[configuration], location.splits)


def _list_prepared_directories(dataset: str) -> list[Path]:
    """Return each `<configuration>/<version>/<commit>` that `load_dataset` finished writing."""
    *namespace, name = dataset.split("/")
    root = Path(datasets.config.HF_DATASETS_CACHE, "___".join([*namespace, camelcase_to_snakecase(name)]))
    directories = (path.parent for path in root.expanduser().resolve().glob("*/*/*/dataset_info.json"))
    return sorted(
        directory
        for directory in directories
        if directory.suffix != ".incomplete" and not _CUSTOM_SUFFIX.search(directory.parent.parent.name)
    )


def _resolve_revision(location: Location, commits: Collection[str]) -> str:
    revision = location.revision
    if (reference := location.path / "refs" / (revision or "main")).is_file():
        revision = reference.read_text(errors="replace").strip()
    matches = [
        commit
        for commit in commits
        if revision is None or (len(revision) >= _MIN_COMMIT_PREFIX_LENGTH and commit.startswith(revision))
    ]
    if len(matches) != 1:
        raise UserError(
            f"{location.path}: expected `revision` to name one of the cached commits "
            f"{', '.join(sorted(commits))}; found {revision or 'none'}. {_format_download_advice(location)}"
        )
    return matches[0]


def _list_repository_files(location: Location, commit: str) -> list[str]:
    """Return the repository's file list, which `hf download` caches and `load_dataset` does not."""
    try:
        files = get_cached_repo_tree(
            str(location.dataset), repo_type="dataset", revision=commit, cache_dir=location.path.parent
        )
    except CachedRepoTreeNotFoundError:
        return []
    return [file.path for file in files]


def _format_download_advice(location: Location) -> str:
    command = ["hf", "download", str(location.dataset), "--repo-type", "dataset"]
    command += ["--revision", location.revision] if location.revision else []
    return f"fedasr does not download datasets: run `{shlex.join(command)}` as the user that runs fedasr."
