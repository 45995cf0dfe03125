"""The dialogue events of SubStation Alpha subtitles (.ass and .ssa)."""

import warnings
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts.captions import remove_display_overlap
from fl_app.corpus.timestamps import set_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

_FIELD_COUNT = 10


def read_cues(files: FileIndex, manifest: Path) -> list[Utterance]:
    """Return each event once. Outlines and shadows are drawn by repeating an event on several layers."""
    cues = {}
    for number, line in files.read_lines(manifest):
        if line.startswith("Format:"):  # pysubs2 ignores this line and assumes the standard order.
            fields = line.lower().replace(" ", "").removeprefix("format:").split(",")
            if "text" in fields and (len(fields) != _FIELD_COUNT or fields[1:3] != ["start", "end"]):
                raise UserError(
                    f"{manifest}, line {number}: expected the {_FIELD_COUNT} standard event fields in their "
                    f"standard order, found {line[:80]!r}. Save the file again in a subtitle editor."
                )
        elif line.startswith("Dialogue:") and (row := _parse_event(line)):
            cues[row.segment or number, row.text] = row._replace(line=number)
    return remove_display_overlap(cues.values())


def _parse_event(line: str) -> Utterance | None:
    """Pass pysubs2 one line at a time, so that an invalid event has a line number and affects no other."""
    from pysubs2 import SSAFile

    if (field_count := line.count(",") + 1) < _FIELD_COUNT:
        return Utterance("", error=f"expected {_FIELD_COUNT} fields in the event, found {field_count}.")
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern layers and margins.
            event = SSAFile.from_string(line, "ass")[0]
            if event.is_drawing:
                return None
    except ValueError as error:
        return Utterance("", error=f"expected times such as 0:01:02.50 ({str(error)[:80]}).")
    row = Utterance("", text=event.plaintext.strip(), speaker=event.name.strip())
    return set_segment(row, event.start / 1000, event.end / 1000)
