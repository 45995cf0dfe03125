"""The intervals of a Praat TextGrid, in its long or its short text form.

praatio is not used: it drops the last interval of a short-form file that has no final newline, and accepts a
truncated file.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.layouts.tiers import Tiers, read_speech_tiers
from fl_app.corpus.record_readers import read_document
from fl_app.corpus.timestamps import parse_segment
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

# The two forms differ only in the keys and [indexes] between their strings and numbers.
_VALUE = re.compile(r'"((?:[^"]|"")*+)"|(?<![^\s=])(-?\d[\d.e+-]*)(?!\S)|!.*')
_SILENCE_LABELS = ("", "sil", "sp", "#", "_", "<p:>", "<eps>")


def read_cues(files: FileIndex, manifest: Path) -> Iterator[Utterance]:
    """Yield the non-silent intervals of the speech tiers."""
    try:
        tiers = _parse_tiers(read_document(files, manifest))
    except (StopIteration, ValueError):
        raise UserError(
            f"{manifest}: expected a complete TextGrid. In Praat, use Save as text file."
        ) from None
    return read_speech_tiers(files, manifest, tiers)


def _tokenize_values(text: str) -> Iterator[tuple[int, str]]:
    line_number, offset = 1, 0
    for match in _VALUE.finditer(text):
        if match.lastindex:
            line_number, offset = line_number + text.count("\n", offset, match.start()), match.start()
            yield line_number, match[match.lastindex].replace('""', '"')


def _parse_tiers(text: str) -> Tiers:
    values = _tokenize_values(text)

    def read_values(count: int) -> list[str]:
        return [next(values)[1] for _ in range(count)]

    tiers: Tiers = {}
    _, object_class, _, _, tier_count = read_values(5)
    if object_class != "TextGrid":
        raise ValueError(object_class)
    for _ in range(int(tier_count)):
        tier_class, name, _, _, entry_count = read_values(5)
        for _ in range(int(entry_count)):
            start, end = read_values(2)  # For a point tier, these are the time and the mark.
            line_number, label = next(values) if tier_class == "IntervalTier" else (0, "")
            if label.strip().lower() not in _SILENCE_LABELS:
                row = Utterance("", text=label.strip(), line=line_number)
                tiers.setdefault(name, []).append(parse_segment(row, start, end))
    return tiers
