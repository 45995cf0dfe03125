"""Reads transcript files: `ID text` lines, NIST trn, delimited tables and JSON lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fl_app.common import tables
from fl_app.common.text_files import read_lines
from fl_app.errors import UserError

_ID_COLUMNS = ("id", "utterance_id", "utt_id", "utt", "key", *tables.FILE_COLUMNS)
_REFERENCE_COLUMNS = ("reference", "ref", *tables.TEXT_COLUMNS)
_HYPOTHESIS_COLUMNS = ("hypothesis", "hyp", "pred_text", "prediction", *tables.TEXT_COLUMNS)
_TRN_ID = re.compile(r"\(\s*([^()\s]+)(?:\s+-?[0-9]+)?\s*\)\s*$")

_NumberedLines = list[tuple[int, str]]
_Entries = Iterator[tuple[int, str, str]]  # Line number, utterance id and text.


@dataclass(frozen=True)
class TranscriptFile:
    """The texts of a file and their line numbers, by utterance id."""

    path: Path
    texts: dict[str, str]
    line_numbers: dict[str, int]
    is_trn: bool = False


def read_references(path: Path, encoding: str | None = None) -> TranscriptFile:
    """Read a transcript file in any supported format, preferring a column named `reference`."""
    return _read_transcripts(path, {"key": _ID_COLUMNS, "text": _REFERENCE_COLUMNS}, encoding)


def read_hypotheses(path: Path, encoding: str | None = None) -> TranscriptFile:
    """Read a transcript file in any supported format, preferring a column named `hypothesis`."""
    return _read_transcripts(path, {"key": _ID_COLUMNS, "text": _HYPOTHESIS_COLUMNS}, encoding)


def _read_transcripts(path: Path, columns: tables.Columns, encoding: str | None) -> TranscriptFile:
    entries, is_trn = _parse_entries(path, list(read_lines(path, encoding)), columns)
    result = TranscriptFile(path, {}, {}, is_trn)
    for number, key, text in entries:
        if not key:
            raise UserError(f"{path}, line {number}: expected an id, found none. Add it or remove the line.")
        if key in result.texts:
            raise UserError(
                f"{path}, line {number}: expected each id once, found a duplicate of {key!r} "
                f"from line {result.line_numbers[key]}. Remove or rename one of them."
            )
        result.texts[key], result.line_numbers[key] = text, number
    return result


def _parse_entries(path: Path, raw_lines: list[str], columns: tables.Columns) -> tuple[_Entries, bool]:
    """Return the entries in the detected format, and whether that format is trn."""
    lines = [(number, text) for number, line in enumerate(raw_lines, 1) if (text := line.strip())]
    suffix = path.suffix.lower()
    if not lines:
        return iter(()), False
    if suffix in (".json", ".jsonl") or re.match(r'\{\s*"', lines[0][1]):
        return _parse_json_lines(path, lines, columns), False
    if (header := tables.find_header(path, raw_lines, columns)) or suffix == ".csv":
        return _parse_table(path, raw_lines, header or _infer_header(path, lines[0][1], columns)), False
    if suffix == ".tsv" and any(line.count("\t") > 1 for _, line in lines):
        raise tables.build_missing_header_error(path, columns)
    lines = [(number, line) for number, line in lines if not line.startswith((";;", "# "))]
    if suffix == ".trn" or all(_TRN_ID.search(line) for _, line in lines):
        return _parse_trn(path, lines), True
    return _parse_id_lines(lines, columns), False


def _infer_header(path: Path, first_line: str, columns: tables.Columns) -> tables.Header:
    """Accept two columns without a header, if a digit or an extension shows that `first_line` is data."""
    if row := re.fullmatch(r'(?=[^,;]*[0-9.])[^,;\s]+([,;])(?: *".*"|(?:(?!\1\S).)*)', first_line):
        return tables.Header(0, row[1], ("id", "text"), False, {"key": 0, "text": 1})
    raise tables.build_missing_header_error(path, columns)


def _parse_id_lines(lines: _NumberedLines, columns: tables.Columns) -> _Entries:
    for number, line in lines:
        key, *rest = line.split(maxsplit=1)
        text = "".join(rest)
        if number != lines[0][0] or key.lower() not in columns["key"] or text.lower() not in columns["text"]:
            yield number, key, text


def _parse_trn(path: Path, lines: _NumberedLines) -> _Entries:
    for number, line in lines:
        if not (match := _TRN_ID.search(line)):
            raise UserError(
                f"{path}, line {number}: expected a trn line to end with (ID), found no id. "
                "Add it, or join the line to the one that it belongs to."
            )
        yield number, match[1], line[: match.start()].rstrip()


def _parse_table(path: Path, lines: list[str], header: tables.Header) -> _Entries:
    for row in tables.read_rows(lines, header):
        if row.error:
            raise UserError(f"{path}, line {row.line}: {row.error}")
        yield row.line, row.cells["key"], row.cells["text"]


def _parse_json_lines(path: Path, lines: _NumberedLines, columns: tables.Columns) -> _Entries:
    # Numbers are kept as strings, because the ids 1.10 and 1.1 differ.
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
    find_column = lru_cache(tables.find_column)
    for number, line in lines:
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, line {number}: expected one whole JSON object, found something else. "
                'Write each utterance on its own line, as {"id": "a", "text": "hello"}.'
            )
        names, values = tuple(record), tuple(record.values())
        if "error" in record and find_column(names, tuple(columns["text"])) is None:
            continue  # A recording that could not be transcribed has no hypothesis.
        cells = []
        for synonyms in (columns["key"], columns["text"]):
            index = find_column(names, tuple(synonyms))
            if index is None or not isinstance(values[index], str | None):
                raise UserError(
                    f"{path}, line {number}: expected a string under one of {', '.join(synonyms)}; "
                    f"found none among {', '.join(names) or 'no fields'}. Add or rename the field."
                )
            cells.append((values[index] or "").strip())
        yield number, cells[0], cells[1]
