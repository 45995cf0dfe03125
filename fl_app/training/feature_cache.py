"""A disk cache of the frozen prefix's output. Its content is as sensitive as the audio."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save_file
from torch import Tensor

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import SegmentReader, check_max_duration, read_audio
from fl_app.models.ctc_model import CtcModel
from fl_app.training.cache_paths import get_corpus_key, get_prefix_directory, list_prefix_directories
from fl_app.training.examples import AudioChanged, AudioClip

_MARGIN_BYTES = 10**9
_HEADER_BYTES = 256
_MAX_THREADS = 16
_PREFETCH_CLIP_COUNT = 64


class LoadedClip(NamedTuple):
    """A clip and its samples. `waveform` is None if the clip's features are already cached."""

    clip: AudioClip
    waveform: np.ndarray | None


class FeatureCache:
    """Stores one file per clip. Clips beyond `max_bytes` are recomputed at each use.

    Threads read and decode ahead of the model, so that a GPU does not wait for I/O. `check_model` raises if
    the model's memory-mapped weights have changed, so that no features of other weights are stored or used.
    """

    def __init__(
        self,
        root: Path,
        model: CtcModel,
        max_bytes: int,
        max_pack_s: float,
        check_model: Callable[[], None] = lambda: None,
    ) -> None:
        self.check_model = check_model
        self._root, self._model, self._max_bytes, self._max_pack_s = root, model, max_bytes, max_pack_s
        # Disk space is left for three optimizer states and three models, which cannot be recomputed.
        self._min_free_bytes = 9 * sum(p.nbytes for p in model.trainable_parameters.values()) + _MARGIN_BYTES
        self.directory = get_prefix_directory(root, model.prefix_hash, av.__version__)
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.utime(self.directory)
        self._thread_count = min(torch.get_num_threads(), _MAX_THREADS)
        self._pool, self._serial_pool = ThreadPoolExecutor(self._thread_count), ThreadPoolExecutor(1)
        self._segment_reader = SegmentReader()
        self._prefetched: dict[AudioClip, Future[Tensor | np.ndarray]] = {}
        self._queued: dict[Path, np.ndarray] = {}
        self._verified_states: dict[AudioClip, tuple[int, ...]] = {}

    def prefetch[T, R](
        self, read: Callable[[T], R], items: Iterable[T], is_segment: Callable[[T], bool] = lambda _: False
    ) -> Iterator[Future[R]]:
        """Map `read` over `items` in threads. Segments share one thread, so a recording is decoded once."""
        futures = ((self._serial_pool if is_segment(x) else self._pool).submit(read, x) for x in items)
        window = deque(islice(futures, 4 * self._thread_count))
        while window:
            yield window.popleft()
            window.extend(islice(futures, 1))

    def read_clip(
        self, corpus: Path, path: str, max_s: float, segment: AudioSegment | None = None
    ) -> LoadedClip:
        """Hash and measure a clip. Thread-safe for whole files, but not for segments."""
        reader = SegmentReader() if segment is None else self._segment_reader
        file_state, audio_hash = _read_file_state(path), reader.compute_hash(path, segment)
        try:
            with safe_open(self._get_path(corpus, audio_hash), "np") as file:
                waveform, sample_count = None, int(file.metadata()["samples"])
        except (OSError, SafetensorError):
            waveform = reader.read_samples(path, segment, max_s)
            sample_count = len(waveform)
        check_max_duration(path, sample_count / SAMPLE_RATE_HZ, max_s)
        frame_count = self._model.count_frames(sample_count)
        clip = AudioClip(path, corpus, audio_hash, sample_count, frame_count, segment, file_state)
        return LoadedClip(clip, waveform)

    def add(self, loaded_clip: LoadedClip) -> None:
        """Queue a clip for caching, if there is space. The queue is flushed when it holds a full pack."""
        clip, waveform = loaded_clip
        path = self._get_path(clip.corpus, clip.audio_hash)
        if waveform is None or not clip.frame_count or path in self._queued:
            return
        if self._reserve(self._model.count_feature_bytes(clip.sample_count) + _HEADER_BYTES):
            if sum(map(len, self._queued.values())) + clip.sample_count > self._max_pack_s * SAMPLE_RATE_HZ:
                self.flush()
            self._queued[path] = waveform

    def flush(self) -> None:
        """Compute and store the features of the queued clips."""
        queued, self._queued = self._queued, {}
        self.check_model()
        computed = self._model.compute_features(list(queued.values()))
        self.check_model()
        for (path, waveform), features in zip(queued.items(), computed, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{os.getpid()}")
            save_file({"features": features.clone()}, temporary_path, {"samples": str(len(waveform))})
            temporary_path.replace(path)

    def get_features(self, clips: Sequence[AudioClip], next_clips: Iterable[AudioClip] = ()) -> list[Tensor]:
        """Return the features of one pack, and start to prefetch the first of `next_clips`."""
        futures = [self._start_loading(clip) for clip in clips]
        self._prefetched = {c: self._start_loading(c) for c in islice(next_clips, _PREFETCH_CLIP_COUNT)}
        results = [future.result() for future in futures]
        self.check_model()
        computed = iter(self._model.compute_features([x for x in results if isinstance(x, np.ndarray)]))
        return [next(computed) if isinstance(result, np.ndarray) else result for result in results]

    def _start_loading(self, clip: AudioClip) -> Future[Tensor | np.ndarray]:
        return self._prefetched.get(clip) or self._pool.submit(self._load, clip)

    def _load(self, clip: AudioClip) -> Tensor | np.ndarray:
        """Return the cached features, or the waveform on a cache miss."""
        try:
            return load(self._get_path(clip.corpus, clip.audio_hash).read_bytes())["features"]
        except (OSError, SafetensorError):
            self._check_unchanged(clip)
            return read_audio(clip.path, clip.segment, max_s=clip.duration_s + 1)

    def _check_unchanged(self, clip: AudioClip) -> None:
        file_state = _read_file_state(clip.path)
        if file_state and file_state in (clip.file_state, self._verified_states.get(clip)):
            return
        if SegmentReader().compute_hash(clip.path, clip.segment) != clip.audio_hash:
            raise AudioChanged(f"{clip.path}: the audio has changed since the run began. Restore it.")
        self._verified_states[clip] = file_state

    def _get_path(self, corpus: Path, audio_hash: str) -> Path:
        return self.directory / get_corpus_key(corpus) / audio_hash[:2] / f"{audio_hash}.safetensors"

    @cached_property
    def _sizes(self) -> dict[Path, int]:
        """Bytes per prefix directory, least recently used first. Computed on the first write."""
        other_directories = [path for path in list_prefix_directories(self._root) if path != self.directory]
        return {
            directory: sum(path.stat().st_size for path in directory.glob("*/*/*.safetensors"))
            for directory in (*other_directories, self.directory)
        }

    def _reserve(self, size: int) -> bool:
        """Evict other models' features, oldest first. Each epoch needs all of this model's, so they stay."""
        sizes, limit = self._sizes, self._max_bytes - size
        while sum(sizes.values()) > limit and (oldest := next(iter(sizes))) != self.directory:
            shutil.rmtree(oldest, ignore_errors=True)
            del sizes[oldest]
        free_bytes = shutil.disk_usage(self.directory).free
        if sum(sizes.values()) > limit or free_bytes - size <= self._min_free_bytes:
            return False
        sizes[self.directory] += size
        return True


def _read_file_state(path: str) -> tuple[int, ...]:
    """Return values that change with any write to the file, and with its replacement."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
