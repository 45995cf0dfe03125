"""Utterances that are ready for the model."""

from dataclasses import dataclass, field
from pathlib import Path

from fl_app.audio.decoding import SAMPLE_RATE_HZ, UnreadableAudio
from fl_app.audio.segment import AudioSegment


class AudioChanged(UnreadableAudio):
    """The content of a recording has changed since the run began."""


@dataclass(frozen=True, slots=True)
class AudioClip:
    """The location, hash and length of an utterance's audio."""

    path: str
    corpus: Path
    audio_hash: str
    sample_count: int
    frame_count: int
    segment: AudioSegment | None = None
    file_state: tuple[int, ...] = field(default=(), compare=False)  # Of `path`, when it was hashed.

    @property
    def duration_s(self) -> float:
        return self.sample_count / SAMPLE_RATE_HZ


@dataclass(frozen=True, slots=True)
class Example:
    """A clip and its normalised transcript."""

    clip: AudioClip
    text: str
