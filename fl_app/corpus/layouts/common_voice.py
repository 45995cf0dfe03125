"""Mozilla Common Voice: TSV files next to clips/, or the CSV files of its first release."""

from collections.abc import Iterator
from pathlib import Path

from fl_app.common.text_files import read_lines
from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.record_readers import METADATA_COLUMNS, NO_FILE_NAME_ERROR, REQUIRED_COLUMNS, read_sheets
from fl_app.corpus.utterance import Utterance

_METADATA_FIELDS = ("speaker", "gender", "age", "accent")
_COLUMNS = REQUIRED_COLUMNS | {field: METADATA_COLUMNS[field] for field in _METADATA_FIELDS}


def find_manifests(files: FileIndex) -> list[Path]:
    """Return the tables of the official split if they have rows, otherwise validated.tsv."""
    manifests = files.find_files(".csv", name_pattern=r"cv-valid-(train|dev|test)\.csv")
    tables = [path for path in files.find_files(".tsv") if (path.parent / "clips").is_dir()]
    tables = [path for path in tables if "client_id" in files.read_head(path).lower()]
    if files.input_file:
        return manifests + tables
    for directory in dict.fromkeys(path.parent for path in tables):
        by_name = {path.stem.lower(): path for path in tables if path.parent == directory}
        non_empty = {name for name, path in by_name.items() if "\n" in files.read_head(path).strip()}
        is_split = non_empty >= {"train", "test"} or "validated" not in by_name
        names = ("train", "dev", "test") if is_split else ("validated",)
        manifests += [by_name[name] for name in names if name in non_empty]
    return manifests


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each clip, without accessing the clip files: a release can have millions."""
    prefix = f"{manifest.parent}/" if manifest.suffix.lower() == ".csv" else f"{manifest.parent}/clips/"
    durations_s = _read_durations(files.find_child(manifest.parent, "clip_durations.tsv"))
    for _, rows in read_sheets(files, manifest, _COLUMNS):
        for line, cells, error in rows:
            name, get = cells["key"], cells.get
            if error or not name:
                yield Utterance(name, line=line, error=error or NO_FILE_NAME_ERROR)
                continue
            yield Utterance(
                name,
                prefix + (name if "." in name else f"{name}.mp3"),
                cells["text"],
                get("speaker", ""),
                get("gender", ""),
                get("age", ""),
                get("accent", ""),
                speech_type="read",
                declared_duration_s=durations_s.pop(name, None),
                line=line,
            )


def _read_durations(path: Path | None) -> dict[str, float]:
    rows = (line.partition("\t") for line in (read_lines(path) if path else ()))
    return {clip: int(ms) / 1000 for clip, _, ms in rows if len(ms) < 10 and ms.isdecimal()}
