"""The cues of SRT, WebVTT and the CSV files of Subtitle Edit.

pysubs2 is not used for SRT and WebVTT: it appends a cue with a malformed time to the previous cue's text, and
reads WebVTT notes and cue identifiers as speech.
"""

import re
from functools import partial
from itertools import pairwise
from pathlib import Path

from fl_app.audio.decoding import MAX_CLIP_S
from fl_app.common.tables import TEXT_COLUMNS, Row
from fl_app.common.text_files import read_lines
from fl_app.corpus import record_readers
from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts.captions import remove_display_overlap
from fl_app.corpus.record_readers import REQUIRED_COLUMNS, extract_metadata, has_header, read_sheets
from fl_app.corpus.timestamps import parse_seconds, parse_segment
from fl_app.corpus.utterance import Utterance

_TIMING = re.compile(r"(-?\d+:\d\S{0,16}?)\s*[-–—]+\s?(?:>|(?=\d+:\d\d:\d\d[,.]))\s*(\S*)")
_VOICE_TAG = re.compile(r"<v(?:\.\S{1,40})?\s([^<>]*)>")
_VTT_BLOCK = re.compile(r"NOTE\b|STYLE$|REGION$")
_TIMECODE = re.compile(r"(\d+:\d\d:\d\d)[:;](\d\d)")
_DEFAULT_FRAME_RATE = 25
_UNITS = ("", " time", " time in milliseconds", " ms", " time ms", " time (hh:mm:ss:ff)", " s", " time s")
_COLUMNS = record_readers.METADATA_COLUMNS | {
    "key": tuple(name + unit for name in ("start", "begin") for unit in _UNITS),
    "end": tuple(name + unit for name in ("end", "stop") for unit in _UNITS),
    "text": (*TEXT_COLUMNS, "line 1"),
    "second_line": ("line 2",),
    "duration": ("duration",),
}


def read_cues(files: FileIndex, manifest: Path) -> list[Utterance]:
    """Return the cues of an SRT or WebVTT file. Each timing line starts one, even if it is malformed."""
    lines = [line.strip() for line in read_lines(manifest, files.encoding)]
    starts = [index for index, line in enumerate(lines) if _is_timing_line(line)]
    is_vtt, cues = manifest.suffix.lower() == ".vtt", []
    is_numbered = bool(starts) and "".join(lines[: starts[0]])[-1:].isdigit()
    for index, next_index in pairwise([*starts, len(lines)]):
        body, has_next = lines[index + 1 : next_index], next_index < len(lines)
        if is_vtt and has_next and len(body) > 1 and not body[-2]:
            body.pop()  # The next cue's identifier.
        text_lines = [line for line in (_remove_vtt_blocks(body) if is_vtt else body) if line]
        if is_numbered and not is_vtt and has_next and text_lines and text_lines[-1].isdigit():
            text_lines.pop()  # The next cue's number.
        voices = set(_VOICE_TAG.findall(text := "\n".join(text_lines)))
        speaker = voices.pop().strip() if len(voices) == 1 else ""
        timing = _TIMING.match(lines[index])
        times = timing.groups() if timing else lines[index].split("-->")[:2]
        start, end = (re.sub(r"(:\d\d):(\d{3})$", r"\1.\2", time) for time in times)
        cues.append(parse_segment(Utterance("", text=text, speaker=speaker, line=index + 1), start, end))
    return remove_display_overlap(cues)


def _is_timing_line(line: str) -> bool:
    return bool(_TIMING.match(line)) or ("-->" in line and line[0].isdigit())


def _remove_vtt_blocks(body: list[str]) -> list[str]:
    block_starts = (i for i in range(1, len(body)) if not body[i - 1] and _VTT_BLOCK.match(body[i]))
    return body[: next(block_starts, None)]


def is_cue_table(files: FileIndex, path: Path) -> bool:
    """Return whether the sheet has start and text columns, but no file column."""
    return has_header(files, path, _COLUMNS) and not has_header(files, path, REQUIRED_COLUMNS)


def read_table_cues(files: FileIndex, manifest: Path) -> list[Utterance]:
    """Return the cues of a sheet whose times are in seconds, milliseconds or hh:mm:ss:ff."""
    cues = []
    for header, row_iterator in read_sheets(files, manifest, _COLUMNS):
        rows, start_column = list(row_iterator), header.names[header.column_indices["key"]]
        unit_s = 0.001 if re.search(r"milli|ms\b", start_column.lower()) or _are_milliseconds(rows) else 1
        # The file does not declare its frame rate. A wrong rate shifts a time by at most 0.2 s.
        timecodes = (_TIMECODE.fullmatch(row.cells.get(name, "")) for row in rows for name in ("key", "end"))
        frame_rate = max([_DEFAULT_FRAME_RATE, *(int(match[2]) + 1 for match in timecodes if match)])
        parse = partial(_parse_time, unit_s=unit_s, frame_rate=frame_rate)
        for line, cells, error in rows:
            text = f"{cells['text']}\n{cells.get('second_line', '')}".strip()
            row = Utterance("", "", text, **extract_metadata(cells), line=line, error=error)
            start, end = cells["key"], cells.get("end", cells.get("duration", ""))
            cues.append(parse_segment(row, start, end, parse_time=parse, end_is_duration="end" not in cells))
    return remove_display_overlap(cues)


def _are_milliseconds(rows: list[Row]) -> bool:
    """Whisper writes integer milliseconds without a unit. Read as seconds, most cues would be too long."""
    spans = [(row.cells["key"], row.cells.get("end", "")) for row in rows]
    spans = [span for span in spans if re.fullmatch(r"\d{1,9} \d{1,9}", " ".join(span))]
    return 2 * sum(int(end) - int(start) > MAX_CLIP_S for start, end in spans) > len(rows)


def _parse_time(value: str, unit_s: float, frame_rate: int) -> float:
    match = _TIMECODE.fullmatch(value)
    return parse_seconds(match[1]) + int(match[2]) / frame_rate if match else parse_seconds(value, unit_s)
