"""The interface of a recogniser, and its results. Times are in seconds from the start of the recording."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_app.common.process_pool import count_cores
from fl_app.models.alphabet import Alphabet
from fl_app.recognition.segmentation import Chunk
from fl_app.recognition.sparse_log_probs import SparseLogProbs

_MAX_THREADS_PER_BATCH = 4


class Word(NamedTuple):
    """A recognised word. `confidence` is the model's probability of this spelling."""

    word: str
    start: float
    end: float
    confidence: float
    channel: int = 1  # 1-based, counted across all audio tracks. Ordinary stereo is one channel.


class Posteriors(NamedTuple):
    """The output of a CTC model. Frame `t` starts at `start + t * frame_s`."""

    alphabet: Alphabet
    start: float
    frame_s: float
    log_probs_TV: np.ndarray | SparseLogProbs  # T frames, V tokens. `np.asarray` gives the dense form.


class TranscriptSegment(NamedTuple):
    """The recognition result of one chunk. Segments of different channels can overlap in time."""

    start: float
    end: float
    words: list[Word]
    language: str | None = None
    posteriors: Posteriors | None = None
    model_hash: str = ""
    channel: int = 1  # Equal to the `channel` of each word.

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def contains_midpoint(self, start: float, end: float) -> bool:
        """Return whether a word belongs to this segment. This assigns a word in an overlap to one chunk."""
        return self.start <= (start + end) / 2 < self.end


class BatchLimits(NamedTuple):
    """Which chunks one call of `transcribe_chunks` may receive."""

    max_duration_s: float  # A longer chunk is a batch by itself.
    mixes_recordings: bool = False


class Recogniser(ABC):
    """A speech recognition model. `hash` and `settings` are part of the transcript cache's key."""

    name: str
    hash: str
    settings: str = ""  # Every option that affects the result of `transcribe_chunks`.
    lm_hash: str | None = None

    @abstractmethod
    def load_model(self) -> BatchLimits:
        """Load the weights, once. Called only if there are chunks, so a cached transcript needs no model."""

    @abstractmethod
    def transcribe_chunks(self, chunks: Sequence[Chunk]) -> list[TranscriptSegment]:
        """Return one segment for each chunk. Must be thread-safe."""

    def set_language(self, language: str | None) -> None:  # noqa: B027
        """Set the language of later chunks. Only a multilingual recogniser uses it."""

    def rescore(self, segment: TranscriptSegment) -> TranscriptSegment:
        """Apply the language model. This needs no audio, so the cache stores segments before it."""
        return segment


def transcribe_by_key[K](
    chunks: Sequence[Chunk], keys: list[K], transcribe: Callable[[list[Chunk], K], list[TranscriptSegment]]
) -> list[TranscriptSegment]:
    """Call `transcribe` on the chunks of each distinct key, and return the segments in input order."""
    pairs = list(zip(chunks, keys, strict=True))
    groups = {key: [chunk for chunk, chunk_key in pairs if chunk_key == key] for key in dict.fromkeys(keys)}
    segments = {key: iter(transcribe(group, key)) for key, group in groups.items()}
    return [next(segments[key]) for key in keys]


def get_threads_per_batch() -> int:
    """Return the thread count of one batch. Concurrent batches use the cores better than a single one."""
    return min(_MAX_THREADS_PER_BATCH, max(1, count_cores() // 2))


def get_concurrent_batch_count() -> int:
    """Return how many batches are transcribed at the same time."""
    return count_cores() // get_threads_per_batch()


def get_cache_directory() -> Path:
    """Return fedasr's directory in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedasr"
