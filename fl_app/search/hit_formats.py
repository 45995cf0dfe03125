"""Formats hits and file statuses as text lines, JSON objects and CSV rows."""

import json
from typing import Any

from fl_app.common.text_files import escape_surrogates
from fl_app.recognition import Transcript
from fl_app.recognition.subtitles import format_timestamp
from fl_app.rendering.number_formats import format_count
from fl_app.search.spotting import Hit

FORMAT = 1
HIT_COLUMNS = "path keyword start end confidence found_in heard context channel inexact match_type"
MATCH_TYPE_LABELS = {
    "spelling": "other spelling",
    "compound": "part of a word",
    "wildcard": "wildcard",
    "sound": "sounds like",
}
_FILE_FIELDS = "path sha256 seconds model model_hash lm_hash status untranscribed error"


def build_hit_row(hit: Hit) -> dict[str, Any]:
    """Return the fields of a hit for JSON and CSV."""
    return {name: getattr(hit, name) for name in HIT_COLUMNS.split()}


def build_file_row(transcript: Transcript) -> dict[str, Any]:
    """Return an item of `files` in hits.json."""
    row = {name: getattr(transcript, name) for name in _FILE_FIELDS.split()}
    return row | {name: row[name] and escape_surrogates(row[name]) for name in ("path", "error")}


def serialise_hit(hit: Hit) -> str:
    """Return the line that `fedasr spot --json` prints for a hit."""
    return json.dumps({"format": FORMAT} | build_hit_row(hit))


def format_hit(hit: Hit) -> str:
    """Return the line that `fedasr spot` prints for a hit."""
    keyword = f"{hit.keyword} (inexact: {MATCH_TYPE_LABELS[hit.match_type]})" if hit.inexact else hit.keyword
    position = f"{hit.path}  {format_timestamp(hit.start)}  channel {hit.channel}"
    return f"{position}  {keyword}  {hit.confidence:.2f}  {hit.context}"


def format_status(transcript: Transcript) -> str:
    """Return the status in words, with the spans that were not transcribed."""
    spans = ", ".join(" to ".join(map(format_timestamp, span)) for span in transcript.untranscribed)
    return transcript.status.replace("_", " ") + (f" (missing {spans})" if spans else "")


def format_file_status(transcript: Transcript, hit_count: int) -> str:
    """Return the line that `fedasr spot` prints for a file."""
    hit_summary = "" if transcript.status == "not_transcribed" else format_count(hit_count, "hit")
    fields = (transcript.path, format_status(transcript), hit_summary, transcript.error_reason)
    return "  ".join(filter(None, fields))
