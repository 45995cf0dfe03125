"""The position of an utterance within a file."""

from typing import NamedTuple


class ArrowCell(NamedTuple):
    """The position of an embedded recording in a Parquet or Arrow file."""

    column: str
    batch: int
    row: int


class AudioSegment(NamedTuple):
    """A time range and a channel of a recording, which is a file or the `cell` of a table."""

    start_s: float = 0
    end_s: float | None = None
    channel: int | None = None  # 0-based. None selects the average of the channels.
    cell: ArrowCell | None = None

    @property
    def duration_s(self) -> float | None:
        return None if self.end_s is None else self.end_s - self.start_s

    @property
    def id_suffix(self) -> str:
        """Distinguishes the utterance id from those of the file's other segments."""
        start = f"@{self.start_s:.3f}" if self.start_s or self.end_s is not None else ""
        return start + ("" if self.channel is None else f":{self.channel + 1}")
