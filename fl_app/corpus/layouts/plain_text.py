"""A .txt or .lab file: one utterance, or tab-separated rows with times, as Audacity and ELAN export them."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from fl_app.common import tables
from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts.elan import expand_tier_name
from fl_app.corpus.layouts.tiers import Tiers, read_speech_tiers
from fl_app.corpus.record_readers import METADATA_COLUMNS
from fl_app.corpus.timestamps import parse_seconds, parse_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)\t?([^\t]*)")
_TIMIT_SAMPLE_RANGE = re.compile(r"^0 [1-9]\d{4,6} (?=[A-Z])")
# ELAN can write each time in several notations. They are in order of preference, with their unit in seconds.
_NOTATIONS = (
    (re.compile(r"(?:\d+:)?\d+:\d\d(?:[.,]\d+)?"), 1),
    (re.compile(r"\d+[.,]\d+"), 1),
    (re.compile(r"\d+"), 0.001),
    (re.compile(r"\d+:\d\d:\d\d:\d\d"), None),  # The frame rate is not in the file.
)
_PREAMBLE = re.compile(r'"?#file:|\\\t')  # ELAN's media link; Audacity's frequency range.
_TIME_RANGE = re.compile(r"(?m)^[^\[\n]{0,60}?\d:\d\d[.,]\d+[-–>\s,;|\"]{1,8}\d+:\d\d(?::\d\d)?[.,]\d")
_COLUMNS = {"text": (*tables.TEXT_COLUMNS, "annotation"), "name": METADATA_COLUMNS["speaker"]}


def read_cues(files: FileIndex, manifest: Path) -> Iterable[Utterance]:
    """Return a cue for each timed row, or a single cue for the whole recording."""
    lines = list(files.read_lines(manifest))
    text = "\n".join(line for _, line in lines)
    if "\t" in text:
        lines = [(number, line) for number, line in lines if not _PREAMBLE.match(line)]
        labels = [
            parse_segment(Utterance("", text=match[3], line=number), match[1], match[2])
            for number, line in lines
            if (match := _AUDACITY_LABEL.fullmatch(line))
        ]
        if labels and len(labels) == len(lines):
            return labels
        if tiers := _parse_timed_rows(manifest, lines):
            return read_speech_tiers(files, manifest, *tiers)
    if ":" in text and (match := _TIME_RANGE.search(text)):
        error = f"expected only speech, found start and end times in {match[0]!r}. Save it as SRT or CSV."
        return [Utterance("", text=text, line=1, error=error)]
    return [Utterance("", text=_TIMIT_SAMPLE_RANGE.sub("", text), line=1)]


def _parse_timed_rows(manifest: Path, lines: list[tuple[int, str]]) -> tuple[Tiers, dict[str, str]] | None:
    """Return the tiers and their participants, or None if the rows have no start and end columns."""
    rows = [(number, [_unquote(cell) for cell in line.split("\t")]) for number, line in lines]
    has_header = len(rows) > 1 and len(rows[0][1]) > 2 and not any(map(_is_time, rows[0][1]))
    header, rows = (rows[0][1], rows[1:]) if has_header else ([], rows)
    if not (notations := _find_time_columns([cells for _, cells in rows])):
        return None
    (start_index, end_index, *_), unit_s = notations[0]
    if unit_s is None:
        raise UserError(f"{manifest}: expected hh:mm:ss.ms or seconds, found frames. Export it again.")
    time_indexes = sorted(index for indexes, _ in notations for index in indexes)
    parse_time = partial(parse_seconds, unit_s=unit_s)
    is_duration = "duration" in _get_cell(header, end_index).lower()
    tiers: Tiers = {}
    speakers = {}
    for number, cells in rows:
        row = Utterance("", line=number)
        start, end = _get_cell(cells, start_index), _get_cell(cells, end_index)
        row = parse_segment(row, start, end, parse_time=parse_time, end_is_duration=is_duration)
        labels = _get_labels(manifest, header, cells, time_indexes)
        for name, text in labels or ([("", "")] if row.error else []):
            tiers.setdefault(name, []).append(row._replace(text=text))
            if time_indexes[0] == 2 and not header and not row.error:
                speakers[name] = cells[1]
    return tiers, speakers


def _get_cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _unquote(cell: str) -> str:
    match = re.fullmatch(r'"((?:[^"]|"")*+)"', cell)
    return match[1].replace('""', '"') if match else cell.strip()


def _is_time(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern, _ in _NOTATIONS)


def _find_time_columns(rows: list[list[str]]) -> list[tuple[list[int], float | None]]:
    """Return the column indexes and the unit in seconds of each notation in use, in order of preference."""
    column_count = max(map(len, rows), default=0) - 1  # The last column is text, even if it is a number.
    columns = [[_get_cell(cells, index) for cells in rows] for index in range(column_count)]
    notations = []
    for pattern, unit_s in _NOTATIONS:
        match_counts = (sum(bool(pattern.fullmatch(cell)) for cell in column) for column in columns)
        indexes = [index for index, count in enumerate(match_counts) if 2 * count > len(rows)]
        if len(indexes) > 1:  # A single column in a notation is a numeric tier name or text.
            notations.append((indexes, unit_s))
    return notations


def _get_labels(
    manifest: Path, header: list[str], cells: list[str], time_indexes: list[int]
) -> list[tuple[str, str]]:
    """Return the tier name and the text of each non-empty annotation in a row."""
    name, trailing = cells[0] if time_indexes[0] else "", cells[time_indexes[-1] + 1 :]
    columns = tables.find_columns(header, _COLUMNS)
    if header and not time_indexes[0] and "name" not in columns:  # ELAN's "separate column for each tier".
        pairs = zip(header[time_indexes[-1] + 1 :], trailing, strict=False)
        labels = [pair for pair in pairs if pair[0].lower() not in ("file", "file path")]
    elif "text" in columns:
        values = {field: _get_cell(cells, index) for field, index in columns.items()}
        labels = [(values.get("name", name), values["text"])]
    else:
        trailing = [cell for cell in trailing if not cell.lower().endswith(".eaf")]
        if len(trailing) > (1 if time_indexes[0] else 2):
            raise UserError(
                f"{manifest}: expected one text column after the times, found {len(trailing)}. "
                "Add a header line that names the columns start, end, speaker and text."
            )
        labels = [(trailing[0] if trailing[1:] else name, "".join(trailing[-1:]))]
    return [(expand_tier_name(name), text) for name, text in labels if text]
