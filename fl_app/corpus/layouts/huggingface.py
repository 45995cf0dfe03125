"""The rows of a Hugging Face dataset's Parquet and Arrow files. `dataset_files` resolves its splits."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fl_app.audio import arrow_reader
from fl_app.audio.segment import ArrowCell, AudioSegment
from fl_app.common import tables
from fl_app.common.workbooks import format_cell
from fl_app.corpus.file_index import FileIndex, parse_part_name
from fl_app.corpus.layouts import table
from fl_app.corpus.record_readers import extract_metadata
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

CARD_FILE = "README.md"
SAVE_TO_DISK_FILES = ("dataset_dict.json", "state.json")
METADATA_FILES = (CARD_FILE, *SAVE_TO_DISK_FILES)


def find_manifests(files: FileIndex) -> list[Path]:
    """Return all Parquet and Arrow files, except the cache-*.arrow files of `map` and `filter`."""
    return files.find_files(".parquet") + files.find_files(".arrow", name_pattern=r"(?!cache-).*")


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield the rows without reading their audio bytes. Embedded audio is addressed by an `ArrowCell`."""
    schema = arrow_reader.read_schema(str(manifest))
    labels, non_audio_columns = _parse_features(schema)
    indexes = tables.find_columns(schema.names, table.BASE_COLUMNS)
    columns = {field: schema.names[index] for field, index in indexes.items()}
    # A file that `datasets` did not write declares no Audio feature, but may have its storage type.
    audio_columns = (
        field.name
        for field in schema
        if {child.name for child in getattr(field.type, "fields", ())} >= {"bytes", "path"}
        and field.name not in non_audio_columns
    )
    audio_column = next(audio_columns, columns.pop("key", None))
    if not audio_column or "text" not in columns:
        raise UserError(
            f"{manifest}: expected an audio column and a text column ({', '.join(tables.TEXT_COLUMNS[:4])}); "
            f"found {', '.join(schema.names)}."
        )
    manifest_name, row_number = files.get_relative_name(manifest), 0
    batches = arrow_reader.read_columns(str(manifest), list(columns.values()), audio_column)
    for batch_index, rows in enumerate(batches):
        for row_index, values in enumerate(rows):
            row_number += 1
            cells = {field: _format_value(values[name], labels.get(name)) for field, name in columns.items()}
            path, is_embedded = values[audio_column]
            if is_embedded:
                yield Utterance(
                    f"{manifest_name}:{row_number}",
                    str(manifest),
                    cells["text"],
                    **extract_metadata(cells),
                    segment=AudioSegment(cell=ArrowCell(audio_column, batch_index, row_index)),
                    part=parse_part_name(cells.get("part", "")),
                    line=row_number,
                )
            else:
                cells["key"] = format_cell(path)
                yield table.build_utterance(files, manifest, tables.Row(row_number, cells, ""))


def _parse_features(schema: Any) -> tuple[dict[str, list[str]], set[str]]:
    """Return the names in each ClassLabel column, and the columns that are declared as other than audio."""
    try:
        declarations = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
    except (TypeError, LookupError, ValueError, AttributeError, OverflowError):
        return {}, set()
    from datasets import Audio, ClassLabel, Features

    features = {}
    # `Features.from_arrow_schema` would reject the whole file for one feature type that it does not know.
    for name, declaration in declarations:
        with suppress(TypeError, LookupError, ValueError):
            features.update(Features.from_dict({name: declaration}))
    labels = {name: feature.names for name, feature in features.items() if isinstance(feature, ClassLabel)}
    return labels, {name for name, feature in features.items() if not isinstance(feature, Audio | dict)}


def _format_value(value: object, class_labels: list[str] | None) -> str:
    if class_labels and isinstance(value, int):
        return class_labels[value] if 0 <= value < len(class_labels) else ""
    return format_cell(value)
