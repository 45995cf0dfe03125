"""Lhotse manifests: cuts, or supervisions next to a manifest of recordings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fl_app.common.tables import find_columns
from fl_app.common.workbooks import format_cell
from fl_app.corpus.file_index import FileIndex, parse_part_name
from fl_app.corpus.layouts.pipe_commands import parse_pipe_command
from fl_app.corpus.record_readers import (
    JSON_SUFFIXES,
    METADATA_COLUMNS,
    NOT_AN_OBJECT_ERROR,
    read_json_objects,
)
from fl_app.corpus.timestamps import InvalidRowError, set_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

JsonObject = dict[str, Any]
_KINDS_BY_KEY = {"supervisions": "cuts", "recording_id": "supervisions", "sources": "recordings"}


def find_manifests(files: FileIndex) -> list[Path]:
    """Prefer supervisions to cuts, which often repeat them, unless only the cuts have a test part."""
    kinds = {path: _detect_kind(files, path) for path in files.find_files(*JSON_SUFFIXES)}
    test_kinds = {kinds[path] for path in kinds if parse_part_name(files.get_relative_name(path)) == "test"}
    prefer_cuts = "cuts" in test_kinds and "supervisions" not in test_kinds
    kind = "cuts" if prefer_cuts or "supervisions" not in kinds.values() else "supervisions"
    return [path for path in kinds if kinds[path] == kind]


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each supervision, and one invalid row for each object that cannot be used."""
    recordings = None if _detect_kind(files, manifest) == "cuts" else _read_recordings(files, manifest)
    for line, record in read_json_objects(files, manifest):
        try:
            if record is None:
                raise InvalidRowError(NOT_AN_OBJECT_ERROR)
            if recordings is not None:
                entries = [(record, recordings.get(record["recording_id"]), 0)]
            elif record.get("type") in ("MixedCut", "PaddingCut"):
                raise InvalidRowError(f"expected a cut of one recording, found a {record['type']}.")
            else:
                recording = record.get("recording")
                entries = [(item, recording, record["start"]) for item in record["supervisions"]]
            rows = [_build_utterance(files, manifest.parent, *entry)._replace(line=line) for entry in entries]
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
            is_described = isinstance(error, InvalidRowError)
            message = str(error) if is_described else f"a Lhotse field is missing or invalid ({error!r})."
            rows = [Utterance(str((record or {}).get("id", "")), line=line, error=message)]
        yield from rows


def _detect_kind(files: FileIndex, path: Path) -> str | None:
    head = files.read_head(path)
    return next((kind for key, kind in _KINDS_BY_KEY.items() if re.search(rf'"{key}"\s*:', head)), None)


def _read_recordings(files: FileIndex, supervisions: Path) -> dict[object, JsonObject]:
    directory = supervisions.parent
    match = files.find_child(directory, supervisions.name.lower().replace("supervisions", "recordings"))
    candidates = [match] if match and match != supervisions else sorted(directory.glob("*.json*"))
    if not (paths := [path for path in candidates if _detect_kind(files, path) == "recordings"]):
        raise UserError(f"{supervisions}: expected a manifest of recordings next to it, found none.")
    return {str(item.get("id")): item for path in paths for _, item in read_json_objects(files, path) if item}


def _build_utterance(
    files: FileIndex, directory: Path, supervision: JsonObject, recording: JsonObject | None, offset_s: float
) -> Utterance:
    if not recording:
        raise InvalidRowError(f"expected the recording {supervision.get('recording_id')}, found none.")
    if transforms := sorted({item["name"] for item in recording.get("transforms") or ()} - {"Resample"}):
        raise InvalidRowError(f"expected a recording without transforms, found {', '.join(transforms)}.")
    value = supervision.get("channel", 0)
    channels = value if isinstance(value, list) else [value]
    source = next((item for item in recording["sources"] if channels[0] in item["channels"]), None)
    if not source or source["type"] not in ("file", "command"):
        raise InvalidRowError(f"expected a file for channel {value}, found {source and source['type']}.")
    name, channel = source["source"], None
    if source["type"] == "command":
        name, channel = parse_pipe_command(name)
    if len(channels) == 1 < len(source["channels"]):
        channel = source["channels"].index(channels[0])
    fields = (supervision.get("custom") or {}) | supervision
    indexes, values = find_columns(list(fields), METADATA_COLUMNS), list(fields.values())
    metadata: JsonObject = {field: format_cell(values[index]) for field, index in indexes.items()}
    key, path = str(supervision["id"]), files.resolve_recording(name, directory)
    row = Utterance(key, path, format_cell(supervision.get("text")), **metadata)
    # A supervision of a cut may start before the cut, but not before the recording.
    start_s = offset_s + supervision["start"]
    return set_segment(row, max(start_s, 0), start_s + supervision["duration"], channel)
