"""A table with a row for each utterance: metadata.csv, Hugging Face's `audiofolder`, or any spreadsheet."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fl_app.audio.decoding import measure_recording
from fl_app.audio.segment import AudioSegment
from fl_app.common.tables import Row, unescape_formula
from fl_app.corpus import record_readers, timestamps
from fl_app.corpus.file_index import FileIndex, parse_part_name
from fl_app.corpus.record_readers import METADATA_COLUMNS, REQUIRED_COLUMNS, SHEET_SUFFIXES, read_json_rows
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

METADATA_TABLES = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
BASE_COLUMNS = REQUIRED_COLUMNS | METADATA_COLUMNS | {"part": ("split", "subset")}
_BOUNDARY_NAMES = {
    "start": "start begin offset beginn anfang début inicio inizio początek început",
    "end": "end stop ende fin fine fim koniec sfârșit",
}
_TIME_COLUMNS = {
    boundary + suffix: tuple(
        f"{name} {word} {unit}" for name in names.split() for word in ("", "time") for unit in units
    )
    for boundary, names in _BOUNDARY_NAMES.items()
    for suffix, units in (("", ("", "s", "sec", "seconds")), ("_ms", ("ms", "in milliseconds")))
}
_COLUMNS = BASE_COLUMNS | _TIME_COLUMNS | {"duration": ("duration", "duration_s", "length")}
_COLUMNS |= {"channel": ("channel",), "source_split": ("split_side",)}
_SAMPLED_ROW_COUNT, _DURATION_TOLERANCE_S = 9, 0.3


def find_metadata_tables(files: FileIndex) -> list[Path]:
    """Return the metadata tables in the root, or in train/ and test/. They override every other layout."""
    if files.input_file:
        return []
    train_directory, test_directory = (files.find_child(files.root, name) for name in ("train", "test"))
    train = train_directory and files.find_child(train_directory, *METADATA_TABLES)
    test = test_directory and files.find_child(test_directory, *METADATA_TABLES)
    if (root_table := files.find_child(files.root, *METADATA_TABLES)) and not test:
        return [root_table]
    if test_directory and test_directory.is_dir() and train and not test:
        raise UserError(f"{test_directory}: expected metadata.csv, found none. Add one, or use only train/.")
    return [manifest for manifest in (train, test) if manifest]


def find_manifests(files: FileIndex) -> list[Path]:
    """Return the metadata tables, or else every sheet with a file column and a text column."""
    if manifests := find_metadata_tables(files):
        return manifests
    # Excel saves tab-separated text as .txt. Only an input file is tested: a corpus may have a million.
    sheets = files.find_files(*SHEET_SUFFIXES, *([".txt", ".tab", ".psv", ""] if files.input_file else []))
    manifests = [path for path in sheets if record_readers.has_header(files, path, REQUIRED_COLUMNS)]
    return manifests + files.find_files(".jsonl", name_pattern=r"metadata\.jsonl")


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield the rows of each sheet. A sheet without times and channels is streamed."""
    if manifest.suffix.lower() in record_readers.JSON_SUFFIXES:
        yield from _read_segments(files, manifest, list(read_json_rows(files, manifest, _COLUMNS)))
        return
    for header, rows in record_readers.read_sheets(files, manifest, _COLUMNS):
        if header.column_indices.keys() & {*_TIME_COLUMNS, "channel"}:
            yield from _read_segments(files, manifest, list(rows))
        else:
            yield from (build_utterance(files, manifest, row) for row in rows)


def build_utterance(files: FileIndex, manifest: Path, row: Row) -> Utterance:
    """Return `row` as a whole recording. Its id is the file name in the table, relative to the corpus."""
    line, cells, error = row
    if not (name := unescape_formula(cells["key"]).replace("\\", "/")):
        return Utterance("", text=cells["text"], line=line, error=error or record_readers.NO_FILE_NAME_ERROR)
    directory = manifest.parent
    path = os.path.normpath(os.path.join(directory, name))  # noqa: PTH118
    key = files.get_relative_name(path) if name[0] != "/" else path.removeprefix(f"{files.root}/")
    if error:
        return Utterance(key, line=line, error=error)
    return Utterance(
        key,
        files.resolve_recording(name, directory),
        unescape_formula(cells["text"]),
        **record_readers.extract_metadata(cells),
        part=parse_part_name(cells["part"]) if "part" in cells else "",
        source_split=parse_part_name(cells["source_split"]) if "source_split" in cells else "",
        line=line,
    )


def _read_segments(files: FileIndex, manifest: Path, rows: list[Row]) -> Iterator[Utterance]:
    channels = [row.cells.get("channel", "") for row in rows]
    first_channel = 0 if any(re.fullmatch(r"\D*[0.]+", channel) for channel in channels) else 1
    whole = [build_utterance(files, manifest, row) for row in rows]
    segmented = [apply_time_cells(whole[index], row.cells, first_channel) for index, row in enumerate(rows)]
    distinct_rows = {(row.path, row.segment or row.text) for row in segmented if row.path}
    row_counts = Counter(path for path, _ in distinct_rows)
    is_metadata_table = manifest.stem.lower() == "metadata"
    if max(row_counts.values(), default=0) == 1 and _should_ignore_times(segmented, is_metadata_table):
        files.notes.append(f"{manifest}: its times are not offsets into its recordings, and are ignored.")
        pairs = zip(whole, channels, strict=True)
        segmented = [apply_time_cells(row, {"channel": channel}, first_channel) for row, channel in pairs]
    for whole_row, row, channel in zip(whole, segmented, channels, strict=True):
        segment = row.segment or AudioSegment()
        if row_counts[row.path] < 2 or row.error:
            yield row._replace(id=whole_row.id)
        elif segment.channel is None and channel.lower() not in ("", "mono", "stereo", "both", "mix"):
            yield row._replace(error=f"expected a channel such as 1, A or left, found {channel[:40]!r}.")
        elif segment.start_s and segment.end_s is None:
            yield row._replace(error="expected an end or a duration with the start, found none.")
        else:
            yield row


def apply_time_cells(row: Utterance, cells: dict[str, str], first_channel: int) -> Utterance:
    """Return `row` with the segment that `cells` give. Their channels are numbered from `first_channel`."""
    if row.error:
        return row
    try:
        start_s, end_s = _parse_boundary(cells, "start"), _parse_boundary(cells, "end")
        if end_s is None and start_s is not None and cells.get("duration"):
            end_s = start_s + timestamps.parse_seconds(cells["duration"])
    except timestamps.InvalidRowError as error:
        return row._replace(error=str(error))
    has_both_columns = cells.keys() & {"start", "start_ms"} and cells.keys() & {"end", "end_ms"}
    if has_both_columns and (start_s is None) != (end_s is None):
        return row._replace(error="expected both a start and an end, or neither; found one.")
    channel = timestamps.parse_channel(cells.get("channel", ""), first_channel)
    return timestamps.append_segment_to_id(timestamps.set_segment(row, start_s or 0, end_s, channel))


def _parse_boundary(cells: dict[str, str], boundary: str) -> float | None:
    if value := cells.get(boundary):
        return timestamps.parse_seconds(value)
    return timestamps.parse_seconds(value, 0.001) if (value := cells.get(f"{boundary}_ms")) else None


def _should_ignore_times(rows: list[Utterance], is_metadata_table: bool) -> bool:
    """With one row a file, times may be offsets in a clip's source or, in metadata.csv, times of day."""
    votes = []
    for row in islice((row for row in rows if row.path and (row.error or row.segment)), _SAMPLED_ROW_COUNT):
        file_s, _, error = measure_recording(row.path, None, use_timestamps=False)
        if row.error or not row.segment:
            votes.append(is_metadata_table)
        elif not error:
            start_s, duration_s = row.segment.start_s, row.segment.duration_s or 0
            is_cut = abs(file_s - duration_s) < min(_DURATION_TOLERANCE_S, start_s or _DURATION_TOLERANCE_S)
            votes.append(is_cut or (is_metadata_table and (start_s >= file_s or duration_s > 100 * file_s)))
    return 2 * sum(votes) > len(votes)
