"""Reads a corpus as utterances, and splits them into a training part and a test part."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from fl_app.corpus.file_index import FileIndex, parse_part_name
from fl_app.corpus.layouts import LAYOUTS, SIDECAR_LAYOUTS
from fl_app.corpus.layouts.detection import detect_layouts
from fl_app.corpus.layouts.huggingface import METADATA_FILES
from fl_app.corpus.source_config import Location
from fl_app.corpus.split import split_train_test
from fl_app.corpus.utterance import Part, Utterance
from fl_app.errors import UserError
from fl_app.text.languages import get_normaliser_language

if TYPE_CHECKING:
    from datasets import DatasetDict

    from fl_app.corpus.dataset_files import DataFiles

_EMPTY_MANIFEST = "expected rows under the header, or transcripts, found none."


@dataclass(frozen=True)
class CorpusParts:
    """The training and test rows of one corpus."""

    train: list[Utterance]
    test: list[Utterance]


class Corpus:
    """An iterable over the utterances at `location`.

    The location's own language, or else `language`, selects among translated subtitle files.
    """

    def __init__(self, location: Location | Path | str, language: str | None = None) -> None:
        location = Location.model_validate(location)
        language = get_normaliser_language(location.language) if location.language else language
        with _translate_os_errors():
            data_files = _resolve_data_files(location)
            path = data_files.directory if data_files else location.path
            path.stat()
            self.path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
            self._files = files = FileIndex(self.path, location.encoding, language)
            if data_files and data_files.manifests and location.layout in (None, "huggingface"):
                self._manifests, self._declared_parts = data_files.manifests, data_files.parts
            else:
                self._manifests, self._declared_parts = detect_layouts(files, location.layout), {}
        self.layouts, self.notes = list(self._manifests), files.notes
        if data_files:
            self.notes += data_files.notes
        elif "huggingface" in self.layouts and any((self.path / name).is_file() for name in METADATA_FILES):
            from fl_app.corpus.dataset_files import compare_with_metadata

            tables = self._manifests["huggingface"]
            parts = {table: parse_part_name(files.get_relative_name(table)) for table in tables}
            self.notes += compare_with_metadata(self.path, parts)

    def __iter__(self) -> Iterator[Utterance]:
        """Yield every row, including invalid ones, with a unique id."""
        ids: set[str] = set()
        repeat_counts: Counter[str] = Counter()
        with _translate_os_errors():
            for row in self._read_rows():
                while row.id in ids:
                    repeat_counts[row.id] += 1
                    row = row._replace(id=f"{row.id}#{repeat_counts[row.id] + 1}")
                ids.add(row.id)
                yield row
        if not ids:
            raise UserError(f"{self._manifests[self.layouts[0]][0]}: {_EMPTY_MANIFEST}")

    def parts(self, *, test_only: bool = False) -> CorpusParts:
        """Return the training and test rows. With `test_only`, the training part is empty."""
        return self.split_rows(list(self), test_only=test_only)

    def split_rows(
        self, rows: list[Utterance], *, test_only: bool = False, extend_test: bool = True
    ) -> CorpusParts:
        """Split `rows` by their `part` if both train and test occur, otherwise with `split_train_test`."""
        if {row.part for row in rows} >= {"train", "test"}:
            train = [] if test_only else [row for row in rows if row.part in ("train", "")]
            return CorpusParts(train, [row for row in rows if row.part == "test"])
        if test_only:
            return CorpusParts([], rows)
        name_pairs = ((self._files.get_relative_name(row.manifest), row.id) for row in rows)
        if all(any(name.lower().startswith("test/") for name in pair) for pair in name_pairs):
            raise UserError(
                f"{self.path}: expected train/ beside test/, found only test/. "
                "Add a training part, or use this corpus at a node that only evaluates."
            )
        return CorpusParts(*split_train_test(rows, extend_test=extend_test))

    def to_dataset(self) -> "DatasetDict":
        """Return the splits `train`, `validation` and `test`, with an `Audio(decode=False)` column.

        Empty splits are omitted. Unusable rows are skipped with a warning, and listed in `notes`.
        """
        from fl_app.corpus.dataset_export import build_dataset_dict

        rows = list(self)
        parts = self.split_rows(rows, test_only=all(row.part == "test" for row in rows))
        assigned_ids = {row.id for row in (*parts.train, *parts.test)}
        dev = [row for row in rows if row.id not in assigned_ids]
        dataset, errors = build_dataset_dict({"train": parts.train, "validation": dev, "test": parts.test})
        if not dataset:
            raise UserError(f"{self.path}: expected usable rows, found none. First: {errors[0]}")
        if errors:
            self.notes += errors
            warnings.warn(f"Skipped {len(errors)} of {len(rows)} rows, first {errors[0]}", stacklevel=2)
        return dataset

    def get_directories(self, rows: Sequence[Utterance]) -> set[Path]:
        """Return the directories that the corpus occupies. A single sidecar transcript occupies none."""
        root, input_file = self._files.root, self._files.input_file
        if input_file and self.layouts[0] in SIDECAR_LAYOUTS:
            return set()
        directories = {Path(name).resolve() for name in {row.path.rpartition("/")[0] for row in rows} if name}
        includes_root = not input_file or any(path.is_relative_to(root) for path in directories)
        return directories | {root} if includes_root else directories

    def _read_rows(self) -> Iterator[Utterance]:
        manifest_count = sum(map(len, self._manifests.values()))
        for layout, manifests in self._manifests.items():
            tolerate_errors = LAYOUTS[layout].has_small_manifests and manifest_count > 1
            if not tolerate_errors and len(manifests) > 1 and LAYOUTS[layout].can_repeat_rows:
                yield from self._merge_manifests(layout, manifests)
                continue
            for manifest in manifests:
                try:
                    yield from self._read_manifest(layout, manifest)
                except UserError as error:
                    if not tolerate_errors:
                        raise
                    reason = str(error).removeprefix(str(manifest)).lstrip(":, ")
                    name = self._files.get_relative_name(manifest)
                    yield Utterance(name, manifest=str(manifest), error=reason)

    def _read_manifest(self, layout: str, manifest: Path) -> Iterator[Utterance]:
        files, manifest_path = self._files, str(manifest)
        name = files.get_relative_name(manifest)
        # These manifests are named after a recording, such as "test call", so only their directory counts.
        use_directory = layout in SIDECAR_LAYOUTS or (layout == "stm" and "/" in name)
        part = parse_part_name(name.rpartition("/")[0] if use_directory else name)
        part = self._declared_parts.get(manifest, part)
        get_part = cache(lambda path: parse_part_name(path and files.get_relative_name(path).split("/")[0]))
        row = None
        for row in LAYOUTS[layout].read_manifest(files, manifest):
            yield row._replace(
                id=row.id or f"{name}:{row.line}",
                part=row.part or part or get_part(row.path.rpartition("/")[0]),
                manifest=manifest_path,
            )
        if row is None and part in ("train", "test") and not LAYOUTS[layout].has_small_manifests:
            raise UserError(f"{manifest}: {_EMPTY_MANIFEST}")

    def _merge_manifests(self, layout: str, manifests: list[Path]) -> Iterator[Utterance]:
        """Skip rows that another manifest lists too, as with all.csv and train.csv. Named parts go first."""
        first_rows: dict[object, Utterance] = {}
        parts = {path: parse_part_name(self._files.get_relative_name(path)) for path in manifests}
        for path in sorted(manifests, key=lambda path: not parts[path]):
            for row in self._read_manifest(layout, path):
                first = row if row.error else first_rows.setdefault((row.path, row.segment), row)
                if first.manifest == row.manifest or {first.part, row.part} == {"train", "test"}:
                    yield row
                elif first.text.split() != row.text.split():
                    error = f"expected one transcript, found another in {first.manifest_position}."
                    yield row._replace(error=error)


def split_site_corpora(
    corpora: Sequence[Corpus], *, test_only: bool, extend_test: bool = True
) -> list[CorpusParts]:
    """Split each corpus. If a site lists its test part as a separate corpus, single parts stay whole."""
    row_lists = [list(corpus) for corpus in corpora]
    defaults = (name if (name := corpus.path.name.lower()) in get_args(Part) else "" for corpus in corpora)
    part_sets = [{row.part or name for row in rows} for rows, name in zip(row_lists, defaults, strict=True)]
    has_test_corpus = {"test"} in part_sets and any(names - {"test", "dev"} for names in part_sets)
    return [
        CorpusParts(rows if names == {"train"} else [], rows if names == {"test"} else [])
        if has_test_corpus and not test_only and names in ({"train"}, {"dev"}, {"test"})
        else corpus.split_rows(rows, test_only=test_only, extend_test=extend_test)
        for corpus, rows, names in zip(corpora, row_lists, part_sets, strict=True)
    ]


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{error.filename}: expected a corpus directory or its manifest, but cannot open it "
            f"({error.strerror}). Check the path and its permissions."
        ) from None


def _resolve_data_files(location: Location) -> "DataFiles | None":
    """Return the files that a Hugging Face dataset's metadata selects, or None for a plain path."""
    if location.dataset:
        from fl_app.corpus.hub_cache import resolve_cached_dataset

        return resolve_cached_dataset(location)
    if not (location.configuration or location.splits):
        return None
    from fl_app.corpus.dataset_files import resolve_directory

    if not location.path.is_dir():
        raise UserError(f"{location.path}: `configuration` and `splits` need a directory, found none.")
    return resolve_directory(location.path.resolve(), location.configuration, location.splits)
