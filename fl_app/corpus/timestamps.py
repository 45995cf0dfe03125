"""Parses the times and channels in manifests, and sets an utterance's segment from them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from fl_app.audio.segment import AudioSegment
from fl_app.corpus.utterance import Utterance

_MAX_TIME_S = 1000 * 3600
_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d{1,12}(?:\.\d*)?(?:e[-+]?\d{1,2})?|\.\d+) ?s?", re.I)
_CHANNEL_NAMES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_MAX_PAUSE_S, _MAX_PHRASE_S = 0.5, 20

TimedText = tuple[float, float, str]  # Start and end in seconds, and text.


class InvalidRowError(ValueError):
    """One row cannot be parsed. The message becomes its `error`, and the manifest's other rows are read."""


def parse_seconds(value: str, unit_s: float = 1) -> float:
    """Parse 62.5, 62,5, 1:02.5 or 00:01:02,500. `unit_s` is the unit of a value without a colon."""
    text = unicodedata.normalize("NFKC", value).strip()
    if unit_s < 1 and ":" not in text:  # A spreadsheet may format 12345 milliseconds as 12,345.
        text = re.sub(r"[,.' ](?=\d{3}\b)", "", text)
    if not (match := _TIME.fullmatch(text.replace(",", "."))):
        raise InvalidRowError(f"expected a time such as 62.5 or 00:01:02.500, found {value[:40]!r}.")
    hours, minutes, seconds = match.groups()
    return 3600 * int(hours or 0) + 60 * int(minutes or 0) + float(seconds) * (1 if minutes else unit_s)


def parse_channel(value: str, first_channel: int = 1) -> int | None:
    """Return the zero-based channel, or None. The manifest numbers its channels from `first_channel`."""
    text = re.sub(r"^ch(annel)?[ _]?|\.0$", "", value.strip().lower())
    is_number = re.fullmatch("[0-9]{1,2}", text) and int(text) >= first_channel
    return int(text) - first_channel if is_number else _CHANNEL_NAMES.get(text)


def set_segment(row: Utterance, start_s: float, end_s: float | None, channel: int | None = None) -> Utterance:
    """Return a copy of `row` with its `segment` set, or with an `error` if the times are invalid."""
    if not 0 <= start_s < (_MAX_TIME_S if end_s is None else end_s) <= _MAX_TIME_S:
        return row._replace(error=f"expected a start before the end, found {start_s:g} s and {end_s} s.")
    segment = AudioSegment(round(start_s, 6), end_s and round(end_s, 6), channel)
    return row._replace(segment=None if segment == AudioSegment() else segment)


def parse_segment(
    row: Utterance,
    start: str,
    end: str | None,
    channel: int | None = None,
    *,
    parse_time: Callable[[str], float] = parse_seconds,
    end_is_duration: bool = False,
) -> Utterance:
    """Call `set_segment` with the parsed times. A row that already has an `error` is returned unchanged."""
    if row.error:
        return row
    try:
        start_s = parse_time(start)
        end_s = None if end is None else parse_time(end) + (start_s if end_is_duration else 0)
    except InvalidRowError as error:
        return row._replace(error=str(error))
    return set_segment(row, start_s, end_s, channel)


def append_segment_to_id(row: Utterance) -> Utterance:
    """Return `row` with its segment's start time and channel appended to its id."""
    return row._replace(id=row.id + row.segment.id_suffix) if row.segment else row


def join_words(words: Iterable[TimedText | None]) -> Iterator[TimedText]:
    """Join aligned words into phrases that end at pauses. None is an unaligned word, which also ends one."""
    run: list[TimedText] = []
    for word in (*words, None):
        if run and (not word or word[0] - run[-1][1] > _MAX_PAUSE_S or word[1] - run[0][0] > _MAX_PHRASE_S):
            yield run[0][0], run[-1][1], " ".join(text for _, _, text in run)
            run = []
        if word:
            run.append(word)
