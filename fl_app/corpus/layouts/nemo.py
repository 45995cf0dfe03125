"""NeMo manifests: one JSON object on each line."""

from collections.abc import Iterator
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts import table
from fl_app.corpus.record_readers import JSON_SUFFIXES, read_json_rows
from fl_app.corpus.utterance import Utterance

_COLUMNS = {"start": ("offset",), "duration": ("duration",), "channel": ("channel_selector", "channel")}


def find_manifests(files: FileIndex) -> list[Path]:
    """Return the JSON files that have the key `audio_filepath`."""
    paths = files.find_files(*JSON_SUFFIXES, ".manifest")
    return [path for path in paths if '"audio_filepath"' in files.read_head(path)]


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each object. `duration` is used only with `offset`, because it is often wrong."""
    for row in read_json_rows(files, manifest, table.BASE_COLUMNS | _COLUMNS):
        yield table.apply_time_cells(table.build_utterance(files, manifest, row), row.cells, first_channel=0)
