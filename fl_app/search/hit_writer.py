"""Writes keyword hits to a directory: CSV, JSON, and an HTML report with a playable clip of each hit."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from fl_app.audio.decoding import SAMPLE_RATE_HZ, UnreadableAudio
from fl_app.audio.segment_reader import SegmentReader
from fl_app.common.text_files import escape_surrogates
from fl_app.recognition import Transcript
from fl_app.recognition.subtitles import format_timestamp
from fl_app.rendering.csv_writer import format_csv
from fl_app.rendering.html import render_page
from fl_app.search import hit_formats
from fl_app.search.detection_metrics import DetectionCounts
from fl_app.search.spotting import Hit

_CLIP_MARGIN_S, _MAX_CLIP_S = 2, 120


class _FileResult(NamedTuple):
    row: dict[str, Any]
    status_text: str
    reason: str
    hits: list[tuple[Hit, str | None]]  # Each with its clip's relative path.


class HitWriter:
    """Collects the results of `fedasr spot` for `output_directory`."""

    def __init__(self, output_directory: Path, keywords: Sequence[str]) -> None:
        self._output_directory, self._keywords = output_directory, keywords
        self._files: list[_FileResult] = []
        self._hit_count = 0
        (output_directory / "clips").mkdir(parents=True)

    def add(self, transcript: Transcript, hits: Sequence[Hit]) -> None:
        """Record the result of one file, and write the audio clip of each hit."""
        row, reader = hit_formats.build_file_row(transcript), SegmentReader(seek=True)
        result = _FileResult(row, hit_formats.format_status(transcript), transcript.error_reason, [])
        for hit in hits:
            clip_path = self._write_clip(reader, hit, transcript.seconds)
            result.hits.append((hit._replace(path=row["path"]), clip_path))
        self._files.append(result)

    def write(self, detection: DetectionCounts | None, ignored_files: Mapping[str, str]) -> None:
        """Write hits.csv, hits.json and hits.html. `ignored_files` maps each non-recording to the reason."""
        ignored = [{"path": escape_surrogates(path), "reason": ignored_files[path]} for path in ignored_files]
        hits = [hit for file in self._files for hit, _ in file.hits]
        rows = [hit_formats.build_hit_row(hit) for hit in hits]
        content = {
            "format": hit_formats.FORMAT,
            "keywords": list(self._keywords),
            "files": [file.row for file in self._files],
            "passed_over": ignored,
            "detection": detection and detection.to_json(),
            "hits": rows,
        }
        report = render_page(
            "fl_app.search",
            "hits.html",
            css="hits.css",
            js="hits.js",
            files=self._files,
            passed_over=ignored,
            counts=Counter(hit.keyword for hit in hits),
            inexact_count=sum(hit.inexact for hit in hits),
            match_type_labels=hit_formats.MATCH_TYPE_LABELS,
            keywords=self._keywords,
            detection=detection,
            format_timestamp=format_timestamp,
        )
        table = format_csv(hit_formats.HIT_COLUMNS, rows)
        for suffix, text in {"csv": table, "json": json.dumps(content, indent=1), "html": report}.items():
            (self._output_directory / f"hits.{suffix}").write_bytes(escape_surrogates(text).encode())

    def _write_clip(self, reader: SegmentReader, hit: Hit, recording_s: float) -> str | None:
        """Write the hit's channel as FLAC, because browsers play few of the input formats."""
        self._hit_count += 1
        start_s = max(hit.start - _CLIP_MARGIN_S, 0)
        end_s = min(hit.end + _CLIP_MARGIN_S, start_s + _MAX_CLIP_S, recording_s)
        try:
            samples = reader.read_channel(hit.path, hit.channel, start_s, end_s)
        except UnreadableAudio:
            return None
        clip_path = f"clips/{self._hit_count}.flac"
        gain = 0.9 / np.abs(samples).max(initial=1e-6)
        soundfile.write(self._output_directory / clip_path, samples * gain, SAMPLE_RATE_HZ)
        return clip_path
