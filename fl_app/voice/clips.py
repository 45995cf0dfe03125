"""Cuts a recording's features into clips of the lengths at which a system is validated."""

from collections.abc import Iterator
from typing import NamedTuple

from fl_app.voice.features import FeatureChunks, VoiceFeatures
from fl_app.voice.speech_extraction import CHUNK_S, MAX_SPEECH_S

CLIP_LENGTHS_S = (3, 6, 9, 12, 15, MAX_SPEECH_S)


class FeatureClip(NamedTuple):
    """The chunks of `features` that `span` selects."""

    features: VoiceFeatures
    span: slice = slice(None)

    def get_chunks(self, system: str) -> FeatureChunks:
        """Return the clip's features for `system`."""
        return self.features.by_system[system][self.span]

    def truncate(self, length_s: int) -> FeatureClip:
        """Return the first `length_s` seconds of the recording's speech."""
        return FeatureClip(self.features, slice(length_s // CHUNK_S))

    @property
    def speech_s(self) -> float:
        return sum(self.features.chunk_durations_s[self.span])

    @property
    def length_s(self) -> int:
        """The shortest of `CLIP_LENGTHS_S` that holds the clip's chunks."""
        chunk_count = len(self.features.chunk_durations_s[self.span])
        return next(length_s for length_s in CLIP_LENGTHS_S if length_s >= chunk_count * CHUNK_S)


def generate_clips(features: VoiceFeatures, count_per_length: int) -> Iterator[FeatureClip]:
    """Yield up to `count_per_length` disjoint clips of each length, then the whole recording."""
    chunk_count = len(features.chunk_durations_s)
    for size in (length_s // CHUNK_S for length_s in CLIP_LENGTHS_S if length_s < chunk_count * CHUNK_S):
        for start in range(0, chunk_count - size + 1, size)[:count_per_length]:
            yield FeatureClip(features, slice(start, start + size))
    yield FeatureClip(features)
