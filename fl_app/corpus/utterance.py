"""The row type that every corpus layout yields."""

from typing import Literal, NamedTuple

from fl_app.audio.segment import AudioSegment

Part = Literal["train", "dev", "test", ""]
METADATA_FIELDS = ("speaker", "gender", "age", "accent", "quality", "source", "licence", "speech_type")


class Utterance(NamedTuple):
    """A recording or a segment of one, with its transcript and metadata. An empty string means unknown."""

    id: str  # Does not change when the corpus is moved.
    path: str = ""  # Absolute, or empty if the row names no usable recording.
    text: str = ""  # As in the manifest, not normalised.
    speaker: str = ""
    gender: str = ""
    age: str = ""
    accent: str = ""
    quality: str = ""
    source: str = ""
    licence: str = ""
    speech_type: str = ""
    segment: AudioSegment | None = None  # None for the whole file.
    declared_duration_s: float | None = None  # Of a whole file, if the layout's durations are reliable.
    has_speaker_prefixes: bool = False  # Whether the layout allows `Name:` at the start of a line.
    part: Part = ""
    source_split: Part = ""  # In a derived corpus, the part that the hash split of its source assigned.
    manifest: str = ""
    line: int = 0
    error: str = ""  # Why the row is invalid.
    language: str = ""  # As site.yaml declares it. A corpus's own files never set it.

    @property
    def manifest_position(self) -> str:
        """The manifest's path and the line number, for messages."""
        return f"{self.manifest}, line {self.line}" if self.line else self.manifest
