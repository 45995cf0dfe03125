"""Resolves the data files of one configuration of a Hugging Face dataset, by split, as `datasets` does.

Importing `datasets` is slow, so import this module only for a Hugging Face corpus. No function here creates a
`DatasetBuilder`, which would write lock files and a copy of the data into the `datasets` cache.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import datasets
import yaml
from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns
from datasets.info import DatasetInfosDict
from datasets.naming import filenames_for_dataset_split
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCardData
from huggingface_hub.repocard import REGEX_YAML_BLOCK

from fl_app.audio.arrow_reader import count_rows
from fl_app.common.text_files import open_text
from fl_app.corpus.file_index import parse_part_name
from fl_app.corpus.layouts.huggingface import CARD_FILE, SAVE_TO_DISK_FILES
from fl_app.corpus.layouts.table import METADATA_TABLES
from fl_app.corpus.utterance import Part
from fl_app.errors import UserError

_TABLE_SUFFIXES = (".parquet", ".arrow")
_CONVERSION_ADVICE = "Load it once with `datasets.load_dataset`, then set `dataset` to its hub id."
_SHARD_NAME = re.compile(r"(?P<prefix>.*)-(?P<index>\d{5})-of-(?P<count>\d{5})\b.*")


class IncompleteDatasetError(UserError):
    """Files that the dataset's metadata declares are missing."""


class UnsupportedDatasetError(UserError):
    """Only the Arrow copy that `load_dataset` makes of this dataset can be read."""


class DataFiles(NamedTuple):
    """The files that a dataset's metadata selects."""

    directory: Path
    manifests: dict[str, list[Path]]  # By layout. Empty without Parquet, Arrow or `audiofolder` files.
    parts: dict[Path, Part]  # The part that each manifest's split maps to.
    notes: list[str]


class DatasetCard:
    """The YAML header of README.md. A directory without one has a single configuration, `default`."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / CARD_FILE
        with _translate_errors(self.path):
            text = ""
            if self.path.is_file():
                with open_text(self.path, errors="replace") as file:
                    text = "\n".join(line.rstrip() for line in file)  # The regex rejects `--- `.
            header = REGEX_YAML_BLOCK.search(text)
            self._data = DatasetCardData(**(header and yaml.safe_load(header[2])) or {})
            declared = MetadataConfigs.from_dataset_card_data(self._data)
            self.configurations = MetadataConfigs({str(name): declared[name] for name in declared})
            self._default_name = self.configurations.get_default_config_name()

    def select_configuration(self, requested_name: str | None) -> str:
        """Return `requested_name` if it is declared. None selects the default or the only configuration."""
        if not self.configurations:
            return select_configuration(self.path.parent, ["default"], requested_name)
        return select_configuration(self.path, self.configurations, requested_name or self._default_name)

    def get_patterns(self, configuration: str) -> dict[str, list[str]]:
        """Return each split's glob patterns, relative to the dataset's directory."""
        settings = self.configurations.get(configuration, {})
        if settings.get("filters"):
            raise UnsupportedDatasetError(
                f"{self.path}: the configuration {configuration} has `filters`. {_CONVERSION_ADVICE}"
            )
        data_directory = self._check_relative(settings.get("data_dir") or "")
        if settings.get("data_files") is None:
            patterns = get_data_patterns(glob.escape(str(self.path.parent / data_directory)))
        else:
            patterns = sanitize_patterns(settings["data_files"])
        return {
            str(split): [str(PurePosixPath(data_directory, self._check_relative(name))) for name in names]
            for split, names in patterns.items()
        }

    def get_row_counts(self, configuration: str) -> dict[str, int]:
        """Return the number of rows that `dataset_info` declares for each split."""
        entries = self._data.get("dataset_info") or []
        entries = [entries] if isinstance(entries, dict) else entries
        # `features` is irrelevant here, and may use types that the installed `datasets` does not know.
        card_data = DatasetCardData(dataset_info=[entry | {"features": None} for entry in entries])
        info = DatasetInfosDict.from_dataset_card_data(card_data).get(configuration)
        return {name: split.num_examples for name, split in ((info and info.splits) or {}).items()}

    def _check_relative(self, pattern: str) -> str:
        """Reject a URL or a path outside the directory, which `datasets` would open."""
        if ":" in pattern or pattern.startswith("/") or ".." in pattern.split("/"):
            raise UserError(
                f"{self.path}: expected `data_files` and `data_dir` inside the dataset's directory, found "
                f"{pattern!r}. Copy those files to a local directory, and set `path` to it."
            )
        return pattern


def select_configuration(source: Path, available_names: Collection[str], requested_name: str | None) -> str:
    """Return `requested_name`, or the only available name if it is None. `source` is for the error."""
    if requested_name is None and len(available_names) == 1:
        return next(iter(available_names))
    if requested_name is None or requested_name not in available_names:
        raise UserError(
            f"{source}: expected `configuration` to be one of {', '.join(available_names)}; "
            f"found {requested_name or 'none'}."
        )
    return requested_name


def resolve_directory(
    directory: Path, configuration: str | None, splits: Sequence[str] | None, listing: Collection[str] = ()
) -> DataFiles:
    """Resolve a repository or the output of `save_to_disk`. `listing` is the hub's file list, if cached."""
    _check_files_exist(directory, [CARD_FILE] if CARD_FILE in listing else [])
    listing = [name for name in listing if name[0] != "."]
    card = DatasetCard(directory)
    configuration = card.select_configuration(configuration)
    with _translate_errors(directory):
        if _is_saved_dataset(directory):
            return _resolve_saved_dataset(directory, splits)
        if not card.configurations and not splits:
            # Splits are then inferred from the files that are present, which would hide a missing split.
            _check_files_exist(directory, listing)
        patterns, row_counts = card.get_patterns(configuration), card.get_row_counts(configuration)
        split_names, notes = _select_splits(directory, patterns, splits)
        files = {}
        for split in split_names:
            names = (name for name in listing if any(map(PurePosixPath(name).full_match, patterns[split])))
            _check_files_exist(directory, names)
            files[split] = _expand_patterns(directory, patterns[split])
            _check_split_complete(directory, split, files[split], row_counts.get(split, 0))
    data_files = _select_manifests(directory, files, notes)
    if not data_files.manifests and (len(card.configurations) > 1 or splits):
        raise UnsupportedDatasetError(
            f"{directory}: expected Parquet or Arrow files or a metadata.csv in the configuration "
            f"{configuration}, found none. {_CONVERSION_ADVICE}"
        )
    return data_files


def resolve_prepared_directory(directory: Path, splits: Sequence[str] | None) -> DataFiles:
    """Resolve the Arrow files that `load_dataset` wrote into the `datasets` cache."""
    with _translate_errors(directory):
        info = datasets.DatasetInfo.from_directory(str(directory))
        split_names, notes = _select_splits(directory, info.splits, splits)
        files = {}
        for split in split_names:
            names = filenames_for_dataset_split(
                str(directory), info.dataset_name, split, "arrow", info.splits[split].shard_lengths
            )
            _check_files_exist(directory, names)
            files[split] = list(map(Path, names))
    return _select_manifests(directory, files, notes)


def compare_with_metadata(directory: Path, parts: dict[Path, Part]) -> list[str]:
    """Return a note if the directory's metadata disagrees with `parts`, which come from the file names."""
    try:
        if not _is_saved_dataset(directory) and not DatasetCard(directory).configurations:
            return []
        declared_parts = resolve_directory(directory, None, None).parts
    except UserError as error:
        return [f"{error} All Parquet and Arrow files in the directory are read."]
    if len(set(declared_parts.values())) == 1:  # A single split is divided by hash, whatever its name.
        declared_parts = dict.fromkeys(declared_parts, next(iter(parts.values())))
    if declared_parts == parts:
        return []
    return [
        f"{directory}: its metadata declares other files or splits than its file names do. All Parquet and "
        "Arrow files are read, and split by name. Set `configuration` or `splits` to follow the metadata."
    ]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise IncompleteDatasetError(f"{path}: the dataset is incomplete ({error}).") from error
    # `datasets` does not validate the types in its metadata files.
    except (OSError, ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"{path}: cannot read the dataset's metadata ({reason}).") from error


def _is_saved_dataset(directory: Path) -> bool:
    return any((directory / name).is_file() for name in SAVE_TO_DISK_FILES)


def _resolve_saved_dataset(directory: Path, splits: Sequence[str] | None) -> DataFiles:
    saved = datasets.load_from_disk(str(directory), keep_in_memory=False)
    if isinstance(saved, datasets.Dataset):
        saved = {str(saved.split or "train"): saved}
    split_names, notes = _select_splits(directory, saved, splits)
    files = {split: [Path(file["filename"]) for file in saved[split].cache_files] for split in split_names}
    return _select_manifests(directory, files, notes)


def _select_splits(
    directory: Path, available_names: Collection[str], requested_names: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return the names of the splits to read, and a note on those that are skipped by default."""
    if requested_names:
        if unknown_names := [name for name in requested_names if name not in available_names]:
            raise UserError(
                f"{directory}: expected `splits` out of {', '.join(available_names)}; "
                f"found {', '.join(unknown_names)}."
            )
        return list(requested_names), []
    # If there is a training split, others such as Common Voice's `validated` may contain the test split.
    has_train = "train" in map(parse_part_name, available_names)
    skipped_names = [name for name in available_names if has_train and not parse_part_name(name)]
    note = f"{directory}: skipped the splits {', '.join(skipped_names)}. List them in `splits` to read them."
    return [name for name in available_names if name not in skipped_names], [note] if skipped_names else []


def _expand_patterns(directory: Path, patterns: Sequence[str]) -> list[Path]:
    paths: set[str] = set()
    for pattern in patterns:
        with suppress(FileNotFoundError):  # As in `load_dataset`, a wildcard pattern may match nothing.
            paths.update(resolve_pattern(pattern, glob.escape(str(directory))))
    _check_files_exist(directory, (name for name in patterns if not glob.has_magic(name)))
    return sorted(map(Path, paths))


def _check_files_exist(directory: Path, names: Iterable[str]) -> None:
    if missing_paths := [directory / name for name in names if not (directory / name).is_file()]:
        raise IncompleteDatasetError(
            f"{directory}: the dataset is incomplete. Missing files: {len(missing_paths)}, "
            f"first {missing_paths[0].relative_to(directory)}."
        )


def _check_split_complete(directory: Path, split: str, paths: list[Path], expected_row_count: int) -> None:
    prefix = f"{directory}: the dataset is incomplete. The split {split} has"
    if not paths:
        raise IncompleteDatasetError(f"{prefix} no files.")
    tables = [path for path in paths if path.suffix.lower() in _TABLE_SUFFIXES]
    shard_indexes = defaultdict(set)
    for path in tables:
        if match := _SHARD_NAME.fullmatch(path.name):
            shard_indexes[path.parent, match["prefix"], int(match["count"])].add(match["index"])
    for (_, _, shard_count), indexes in shard_indexes.items():
        if len(indexes) < shard_count:
            raise IncompleteDatasetError(f"{prefix} {len(indexes)} of {shard_count} shards.")
    if tables and (row_count := sum(map(count_rows, map(str, tables)))) < expected_row_count:
        raise IncompleteDatasetError(f"{prefix} {row_count} of the {expected_row_count} rows in {CARD_FILE}.")


def _select_manifests(directory: Path, files: dict[str, list[Path]], notes: list[str]) -> DataFiles:
    parts: dict[Path, Part] = {}
    for split, paths in files.items():
        for path in paths:
            is_manifest = path.suffix.lower() in _TABLE_SUFFIXES or path.name in METADATA_TABLES
            if is_manifest and parts.setdefault(path, parse_part_name(split)) != parse_part_name(split):
                raise UserError(
                    f"{path}: expected a file of one split, found it in {split} and in another. "
                    "List one of them in `splits`."
                )
    manifests: dict[str, list[Path]] = {}
    for path in sorted(parts):
        manifests.setdefault("table" if path.name in METADATA_TABLES else "huggingface", []).append(path)
    return DataFiles(directory, manifests, parts, notes)
