"""Parses delimited transcript tables, tolerating the defects of hand-edited files."""

import csv
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fl_app.errors import UserError

FILE_COLUMNS = ("file_name", "path", "file", "file_path", "audio", "audio_path", "audio_file",
                "audio_filepath", "wav", "wav_path", "wav_filename", "audio_filename", "recording",
                "datei", "dateiname", "fichier", "archivo", "ficheiro", "arquivo", "plik",
                "fișier")  # fmt: skip
TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence", "raw_text", "normalized_text",
                "transkript", "transkription", "texte", "texto", "transcripción", "testo", "trascrizione",
                "transcrição", "tekst", "transkrypcja", "transcriere")  # fmt: skip
HEADER_SEARCH_LINES = 20
_MAX_CELL_LINES = 10_000
_SENTENCE_CONTINUATION = re.compile(r" [a-z]+ [a-z]")
# Where the list separator is a semicolon, Excel also starts a cell in the middle of a quoted text.
_FORMULA = r"""(?=[\s"]*[-=+@－＝＋＠])"""
_BEFORE_FORMULA = re.compile(rf"(?:^|(?<=[;\t\r\n])){_FORMULA}|^(?=[\t\r\n])")
_FORMULA_ESCAPE = re.compile(rf"(?:^|(?<=[;\t\r\n]))'{_FORMULA}")

Columns = Mapping[str, Sequence[str]]  # The accepted column names of each field, in order of preference.


@dataclass(frozen=True)
class Header:
    """The header line of a table: its dialect, its column names and each field's column index."""

    line: int  # 1-based, or 0 if the table has no header line.
    delimiter: str
    names: Sequence[str]
    is_quoted: bool
    column_indices: dict[str, int]

    @cached_property
    def width(self) -> int:
        return len(self.names)


class Row(NamedTuple):
    """One table row: its first line number, and its cells by field name."""

    line: int
    cells: dict[str, str]
    error: str  # Why the cells do not match the columns, or "" for a valid row.


def create_csv_reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    """Return a `csv.reader`, and lift the process-wide field size limit: a transcript can exceed 128 KiB."""
    csv.field_size_limit(2**31 - 1)
    return csv.reader(lines, delimiter=delimiter, **options)


def escape_formula(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would interpret `text` as a formula."""
    return _BEFORE_FORMULA.sub("'", text)


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return _FORMULA_ESCAPE.sub("", text) if "'" in text else text


def find_column(names: Sequence[str], synonyms: Sequence[str]) -> int | None:
    """Return the index in `names` of the first synonym present, ignoring case, accents and separators."""
    folded = [_fold_name(name) for name in names]
    return next((folded.index(name) for name in map(_fold_name, synonyms) if name in folded), None)


def find_columns(names: Sequence[str], columns: Columns) -> dict[str, int]:
    """Return the index in `names` of each field of `columns` that is present."""
    return {field: index for field in columns if (index := find_column(names, columns[field])) is not None}


def find_header(path: Path, lines: Iterable[str], columns: Columns) -> Header | None:
    """Return the first line that has a column for both `key` and `text`, or None."""
    for number, line in enumerate(islice(lines, HEADER_SEARCH_LINES), 1):
        for delimiter in "\t,;|":
            names = next(create_csv_reader([line], delimiter, skipinitialspace=True))
            if any(find_column(names, columns[field]) is None for field in ("key", "text")):
                continue
            indices, folded = find_columns(names, columns), [_fold_name(name) for name in names]
            for field in ("key", "text", "speaker", "start", "end"):
                if field in indices and folded.count(folded[indices[field]]) > 1:
                    raise UserError(
                        f"{path}, line {number}: expected one column {names[indices[field]]!r}, found "
                        "several. Rename those that should not be read."
                    )
            while not names[-1].strip():
                names.pop()
            return Header(number, delimiter, names, '"' in line, indices)
    return None


def build_missing_header_error(path: Path, columns: Columns) -> UserError:
    """Return the error for a table in which `find_header` finds no header."""
    return UserError(
        f"{path}: expected a header in the first {HEADER_SEARCH_LINES} lines with one column out of "
        f"{', '.join(columns['key'][:8])} and one out of {', '.join(columns['text'][:6])}; found none. "
        f"Make the first line {columns['key'][0]},{TEXT_COLUMNS[0]} or rename the columns."
    )


def read_rows(lines: Iterable[str], header: Header) -> Iterator[Row]:
    """Yield the data rows, skipping empty rows and repeated headers. `lines` starts at the file's top."""
    source, lookahead = iter(lines), deque[str]()
    header_line = [None, *islice(source, header.line)][-1]
    indices, number = list(header.column_indices.items()), header.line + 1
    after_text = (header.column_indices["text"] + 1) % header.width if header.delimiter == "," else 0
    while (line := lookahead.popleft() if lookahead else next(source, None)) is not None:
        if '"' in line:
            cells, line_count = _parse_quoted_record(line, lookahead, source, header)
        else:
            cells, line_count = line.split(header.delimiter), 1
        start, number = number, number + line_count
        if line == header_line or not (cells[0].strip() or "".join(cells).strip()):
            continue
        error = ""
        if (
            after_text
            and len(cells) == header.width
            and _SENTENCE_CONTINUATION.match(cells[after_text])
            and not cells[after_text - 1].startswith(" ")
        ):
            error = "expected a cell after the transcript, found its continuation. Quote the transcript."
        elif len(cells) != header.width and len(cells := _fit_to_width(cells, header)) > header.width:
            error = (
                f"expected {header.width} cells, found {len(cells)}. "
                f"Put double quotes around any cell that contains {header.delimiter!r}."
            )
        yield Row(start, {field: cells[index].strip() for field, index in indices}, error)


@lru_cache(1024)
def _fold_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name)).lower()


def _parse_quoted_record(
    line: str, lookahead: deque[str], source: Iterator[str], header: Header
) -> tuple[list[str], int]:
    """Return the record's cells and its line count. Lines that are read but not used stay in `lookahead`."""
    plain_cells = line.split(header.delimiter)
    # Tab-separated corpora rarely use quoting, so quotation marks are part of the text.
    is_plain_tsv = header.delimiter == "\t" and not header.is_quoted
    if is_plain_tsv and '""' not in line and line.count('"') % 2 == 0 and len(plain_cells) == header.width:
        return plain_cells, 1

    def iterate_record_lines() -> Iterator[str]:
        yield line + "\n"
        for index in range(_MAX_CELL_LINES):
            if index == len(lookahead):
                lookahead.extend(islice(source, 1))
            if index == len(lookahead) or _is_new_row(lookahead[index], plain_cells, header):
                return
            yield lookahead[index] + "\n"

    reader = create_csv_reader(iterate_record_lines(), header.delimiter, strict=True, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        return _split_leniently(line, header.delimiter), 1
    extra_lines = [lookahead.popleft() for _ in range(reader.line_num - 1)]
    if len(cells) > header.width:
        # _fit_to_width needs the spaces after the delimiters, which the csv reader has dropped.
        cells = _split_leniently("\n".join([line, *extra_lines]), header.delimiter)
    return cells, reader.line_num


def _split_leniently(record: str, delimiter: str) -> list[str]:
    """Split `record`, treating quotes as text unless they enclose a whole cell."""
    escaped = re.escape(delimiter)
    cell = rf'(?: *"((?:[^"]|"")*+)" *|([^{escaped}]*)){escaped}'
    return [quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, record + delimiter)]


def _is_new_row(line: str, previous: list[str], header: Header) -> bool:
    """Distinguish a row from a quoted cell's next line, so that an unmatched quote consumes no rows."""
    cells = line.split(header.delimiter)
    key = header.column_indices["key"]
    if len(cells) <= max(key, 1) or len(previous) <= max(key, header.column_indices["text"]):
        return False
    if _get_key_pattern(cells[key]) == _get_key_pattern(previous[key]):
        return True
    if line.count('"') % 2 and "." in previous[key] and "." not in cells[key]:  # The key is not a file name.
        return False
    # In prose a space follows the comma. A line that closes a quote may be the tail of a wide row.
    is_complete = sum(not cell.startswith(" ") for cell in cells[1:]) >= header.width - 1
    return is_complete and len(previous) >= header.width


def _get_key_pattern(key: str) -> str:
    """Return the part that all keys of a table share: the extension, or else the non-digits."""
    return re.sub(r"^.*(?=\.\w+$)|\d+", "#", key.strip(' "'))


def _fit_to_width(cells: list[str], header: Header) -> list[str]:
    """Pad a short row, or rejoin a transcript that contains unquoted delimiters."""
    while len(cells) > header.width and not cells[-1].strip():
        cells.pop()
    text = header.column_indices["text"]
    end = text + 1 + len(cells) - header.width
    if len(cells) > header.width and all(cell.startswith(" ") for cell in cells[text + 1 : end]):
        cells[text:end] = [header.delimiter.join(cells[text:end])]
    return cells + [""] * (header.width - len(cells))
