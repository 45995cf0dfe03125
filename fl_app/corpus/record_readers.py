"""Reads manifest rows from delimited text, workbooks, JSON and key-value lines."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fl_app.common import tables
from fl_app.common.tables import Columns, Header, Row
from fl_app.common.text_files import open_text, read_lines
from fl_app.common.workbooks import WORKBOOK_SUFFIXES, format_cell, read_workbook
from fl_app.corpus.file_index import FileIndex, parse_part_name
from fl_app.errors import UserError

SHEET_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
JSON_SUFFIXES = (".json", ".jsonl")
NO_FILE_NAME_ERROR = "expected a file name, found none."
NOT_AN_OBJECT_ERROR = "expected one complete JSON object, found invalid JSON or another type."
_MAX_DOCUMENT_CHARS = 200_000_000

_SPEAKER_COLUMNS = "speaker speaker_id client_id spk spk_id speaker_name sprecher locuteur"
METADATA_COLUMNS = {
    "speaker": tuple(_SPEAKER_COLUMNS.split()),
    "gender": ("gender", "sex"),
    "age": ("age", "age_group", "age_band", "age_range"),
    "accent": ("accent", "accents", "dialect"),
    "quality": ("quality", "quality_rating", "rating"),
    "source": ("source",),
    "licence": ("licence", "license"),
    "speech_type": ("speech_type", "type"),
}
REQUIRED_COLUMNS = {"key": tables.FILE_COLUMNS, "text": tables.TEXT_COLUMNS}


def extract_metadata(cells: Mapping[str, str]) -> dict[str, Any]:
    """Return the metadata in `cells` as keyword arguments for `Utterance`."""
    return {field: tables.unescape_formula(cells[field]) for field in METADATA_COLUMNS if field in cells}


def read_key_value_lines(files: FileIndex, path: Path | None) -> Iterator[tuple[int, str, str]]:
    """Yield each line's number, its first word and its remainder. None counts as an empty file."""
    for number, line in files.read_lines(path):
        key, *remainder = line.split(maxsplit=1)
        yield number, key, "".join(remainder)


def read_document(files: FileIndex, path: Path) -> str:
    """Return the whole text of a file whose format cannot be read line by line."""
    with open_text(path, files.encoding) as file:
        if len(text := file.read(_MAX_DOCUMENT_CHARS + 1)) > _MAX_DOCUMENT_CHARS:
            raise UserError(f"{path}: expected at most {_MAX_DOCUMENT_CHARS:,} characters, found more.")
    return text


def has_header(files: FileIndex, path: Path, columns: Columns) -> bool:
    """Return whether a sheet has `columns`. True for a malformed file, so that its reader reports it."""
    try:
        return any(_find_sheets(files, path, columns, head_only=True))
    except UserError:
        return True


def read_sheets(files: FileIndex, path: Path, columns: Columns) -> Iterator[tuple[Header, Iterator[Row]]]:
    """Yield each sheet that has `columns`. A sheet name such as `train` is its rows' default `part`."""
    if not (sheets := list(_find_sheets(files, path, columns, head_only=False))):
        raise tables.build_missing_header_error(path, columns)
    for name, header, lines in sheets:
        rows = tables.read_rows(lines, header)
        if part := parse_part_name(name):
            rows = (row._replace(cells={"part": part} | row.cells) for row in rows)
        yield header, rows


def _find_sheets(
    files: FileIndex, path: Path, columns: Columns, *, head_only: bool
) -> Iterator[tuple[str, Header, Iterable[str]]]:
    sheets: Sequence[tuple[str, Iterable[str]]]
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        sheets = _read_workbook_as_csv(path, path.stat().st_mtime_ns)
    else:
        sheets = [("", files.read_head(path).split("\n") if head_only else read_lines(path, files.encoding))]
    for name, lines in sheets:
        remaining_lines = iter(lines)
        first_lines = list(islice(remaining_lines, tables.HEADER_SEARCH_LINES))
        if header := tables.find_header(path, first_lines, columns):
            yield name, header, chain(first_lines, remaining_lines)


@lru_cache(1)
def _read_workbook_as_csv(path: Path, _mtime_ns: int) -> list[tuple[str, list[str]]]:
    """Return each visible sheet's name and CSV lines. `_mtime_ns` only invalidates the cache."""
    return [(name, list(map(_format_csv_line, rows))) for name, rows in read_workbook(path)]


def _format_csv_line(cells: Iterable[object]) -> str:
    writer = csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="")
    writer.writerow(" ".join(format_cell(cell).splitlines()) for cell in cells)
    return line.getvalue()


def read_json_objects(files: FileIndex, path: Path) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Yield (line number, object or None) for JSON lines, or (0, object or None) for a list's items."""
    if not files.read_head(path).lstrip().startswith("["):
        lines = enumerate(read_lines(path, files.encoding, _MAX_DOCUMENT_CHARS // 10), 1)
        values = ((number, _parse_json(line)) for number, line in lines if line.strip())
    elif isinstance(items := _parse_json(read_document(files, path)), list):
        values = ((0, item) for item in items)
    else:
        raise UserError(f"{path}: expected a JSON list, or one object on each line; found neither.")
    return ((number, value if isinstance(value, dict) else None) for number, value in values)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def read_json_rows(files: FileIndex, path: Path, columns: Columns) -> Iterator[Row]:
    """Yield each JSON object as a table row, matching its keys to `columns`."""
    find_indexes = lru_cache(64)(lambda names: tables.find_columns(names, columns))
    for number, record in read_json_objects(files, path):
        values, indexes = list((record or {}).values()), find_indexes(tuple(record or ()))
        cells = {field: format_cell(values[index]) for field, index in indexes.items()}
        yield Row(number, {"key": "", "text": ""} | cells, NOT_AN_OBJECT_ERROR if record is None else "")
