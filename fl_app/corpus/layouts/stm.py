"""NIST STM files, as in TED-LIUM: `recording channel speaker start end <labels> text`."""

import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.timestamps import append_segment_to_id, parse_channel, parse_segment
from fl_app.corpus.utterance import Utterance

_LINE = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+(\S+)\s+(\S+)\s*(?:<([^\s,]*+,[^\s>]*+|NA|[oO])>)?\s*(.*)")
_IGNORE_MARKERS = ("ignore_time_segment_in_scoring", "inter_segment_gap", "excluded_region")


def find_manifests(files: FileIndex) -> list[Path]:
    """Return the .stm files. TED-LIUM 3 has three copies of each, and legacy/ has the standard split."""
    paths = files.find_files(".stm")
    return [path for path in paths if "legacy" in files.get_relative_name(path).split("/")] or paths


def read_manifest(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield a row for each line, except comments and ignored segments."""
    find_recording = cache(partial(_find_recording, files, manifest.parent))
    for number, line in files.read_lines(manifest):
        if line.startswith(";;") or any(marker in line.lower() for marker in _IGNORE_MARKERS):
            continue
        if not (match := _LINE.fullmatch(line)):
            error = "expected recording, channel, speaker, start, end and text; found fewer fields."
            yield Utterance("", line=number, error=error)
            continue
        name, channel, speaker, start, end, labels, text = match.groups("")
        gender = next((label for label in labels.lower().split(",") if label in ("male", "female")), "")
        row = Utterance(name, find_recording(name), text, speaker, gender, line=number)
        yield append_segment_to_id(parse_segment(row, start, end, parse_channel(channel)))


def _find_recording(files: FileIndex, directory: Path, name: str) -> str:
    path = files.find_recording(directory, name) or files.find_recording(directory.parent / "sph", name)
    return path or files.resolve_recording(name, files.root)
