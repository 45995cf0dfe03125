"""Finds utterances whose transcript probably does not match their audio."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance

_MIN_OVERLAP_S = 0.25  # Annotators' boundaries differ by less.
_BRACKETED = re.compile(r"\[[^\[\]]*\]")  # The normaliser removes these.
# A time of day such as 10:30 can be spoken, so it counts only in parentheses or at the start of two lines.
_TIMESTAMP = re.compile(
    r"(?m)\b\d{1,2}:\d\d(?::\d\d(?:[.,:-]\d+)?|[.,]\d{2,3})|\(\d{1,3}:\d\d\)"
    r"|^\d{1,3}:\d\d\b(?=.*\n(?:.*\n)?\d{1,3}:\d\d\b)|^(?:\S+[ \t]+)?\d+\.\d+[-–>\s,]{1,8}\d+\.\d+\b"
    r"|^\d+[ \t]+\d+(?=[ \t].*\n\d+[ \t]+\d+[ \t])"  # HTK label files.
)


def find_timestamp(row: Utterance) -> str | None:
    """Return the first timestamp that would be trained on as if it were speech."""
    if not any(map(row.text.__contains__, "0123456789")):
        return None
    stamps = (match[0] for match in _TIMESTAMP.finditer(_BRACKETED.sub("", row.text)))
    return next((text for text in stamps if text.split()[-1].strip("()") in extract_spoken_text(row)), None)


def find_overlaps(rows: Iterable[Utterance]) -> dict[str, Utterance]:
    """Map an utterance's id to an overlapping utterance on its channel whose speaker may be different."""
    segments_by_path = defaultdict(list)
    for row in rows:
        if row.segment and not row.segment.cell:
            segments_by_path[row.path].append((row.segment, row))
    overlaps: dict[str, Utterance] = {}
    for segments in segments_by_path.values():
        # `active` has only the last-ending utterance of each speaker and channel, so the sweep stays linear.
        active: dict[tuple[str, int | None], tuple[float, Utterance]] = {}
        for segment, row in sorted(segments, key=lambda item: item[0].start_s):
            end_s, key = segment.end_s or math.inf, (row.speaker, segment.channel)
            active = {other: entry for other, entry in active.items() if entry[0] > segment.start_s}
            for (speaker, channel), (other_end_s, other_row) in active.items():
                if (
                    min(end_s, other_end_s) - segment.start_s > _MIN_OVERLAP_S
                    and (channel == segment.channel or None in (channel, segment.channel))
                    and (speaker != row.speaker or (not speaker and other_row.segment != segment))
                ):
                    overlaps.setdefault(other_row.id, row)
                    overlaps.setdefault(row.id, other_row)
            if key not in active or active[key][0] < end_s:
                active[key] = end_s, row
    return overlaps
