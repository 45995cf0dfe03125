"""Degrades clean utterances to resemble seized recordings: reverberation, then noise, then a codec."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import signal

from fl_app.audio.augmentation import NOISE_EXPONENTS, apply_codec, generate_noise, simulate_room
from fl_app.audio.decoding import measure_recording
from fl_app.audio.segment import AudioSegment
from fl_app.audio.segment_reader import read_audio
from fl_app.common.tables import escape_formula
from fl_app.corpus.file_index import FileIndex
from fl_app.corpus.split import compute_stable_hash
from fl_app.corpus.utterance import Utterance
from fl_app.errors import UserError

CODECS = ("vorbis", "telephone", "none")
_SIMULATED_ROOM_COUNT = 50
_MAX_NOISE_S, _MAX_RESPONSE_S = 120, 10
_MAX_CACHED_NOISES = 32
_MAX_AMPLITUDE = 0.95
_SILENT_POWER = 1e-10


def list_recordings(path: Path) -> list[str]:
    """Return `path` if it is a file, and otherwise the sorted paths of all recordings under it."""
    if path.is_file():
        return [str(path)]
    index = FileIndex(path.resolve())
    if not (paths := sorted(chain(*index.get_recordings_by_stem(index.root, recursive=True).values()))):
        raise UserError(f"{path}: expected a recording or a directory of recordings, found none.")
    return paths


@dataclass
class Degrader:
    """A callable whose random choices depend only on `seed` and the utterance id."""

    seed: int = 0
    snr_db: tuple[float, float] | None = (5, 30)  # None adds no noise.
    noise_paths: list[str] = field(default_factory=list)  # If empty, coloured noise is generated.
    reverberate: bool = True
    room_paths: list[str] = field(default_factory=list)  # Impulse responses. If empty, rooms are simulated.
    codecs: tuple[str, ...] = CODECS

    def __post_init__(self) -> None:
        self._response_cache: dict[int, tuple[str, np.ndarray]] = {}
        self._noise_cache: dict[str, np.ndarray] = {}

    def __call__(self, utterance: Utterance, samples: np.ndarray) -> tuple[np.ndarray, dict[str, str]]:
        """Return the degraded samples, and the applied parameters as manifest columns."""
        # Each stage has its own generator, so that disabling one stage does not change the others.
        rng = np.random.default_rng([self.seed, compute_stable_hash(utterance.id)])
        room_rng, noise_rng, codec_rng = rng.spawn(3)
        columns = {"room": "", "noise": "", "snr_db": ""}
        if self.reverberate:
            columns["room"], response = self._draw_response(room_rng)
            reverberant = signal.oaconvolve(samples, response)[: len(samples)]
            samples = reverberant * np.sqrt(_compute_power(samples) / _compute_power(reverberant))
        if self.snr_db:
            snr_db = round(noise_rng.uniform(*self.snr_db), 2)
            columns["noise"], noise = self._draw_noise(len(samples), noise_rng)
            power_ratio = _compute_power(samples) / _compute_power(noise)
            samples = samples + noise * np.sqrt(power_ratio / 10 ** (snr_db / 10))
            columns["snr_db"] = f"{snr_db:g}"
        gain = min(1, _MAX_AMPLITUDE / max(float(np.abs(samples).max()), 1e-9))
        codec = self.codecs[codec_rng.integers(len(self.codecs))]
        samples = apply_codec((samples * gain).astype(np.float32), codec)
        return samples, columns | {"gain": f"{gain:.6g}", "codec": codec, "seed": str(self.seed)}

    def _draw_response(self, rng: np.random.Generator) -> tuple[str, np.ndarray]:
        index = int(rng.integers(len(self.room_paths) or _SIMULATED_ROOM_COUNT))
        if index not in self._response_cache:
            if self.room_paths:
                name = escape_formula(Path(self.room_paths[index]).name)
                response = _read_start(self.room_paths[index], _MAX_RESPONSE_S)
            else:
                name, response = simulate_room(np.random.default_rng([self.seed, index]))
            # Trimming the delay before the direct sound preserves word times.
            level = np.abs(response)
            self._response_cache[index] = name, response[np.argmax(level >= level.max() / 2) :]
        return self._response_cache[index]

    def _draw_noise(self, sample_count: int, rng: np.random.Generator) -> tuple[str, np.ndarray]:
        if not self.noise_paths:
            colour = list(NOISE_EXPONENTS)[rng.integers(len(NOISE_EXPONENTS))]
            return colour, generate_noise(colour, sample_count, rng)
        path = self.noise_paths[rng.integers(len(self.noise_paths))]
        if path not in self._noise_cache:
            if len(self._noise_cache) >= _MAX_CACHED_NOISES:
                self._noise_cache.popitem()
            self._noise_cache[path] = _read_start(path, _MAX_NOISE_S)
        # Start at a loud sample: noise clips are often padded with silence, which has no usable SNR.
        noise = self._noise_cache[path]
        start = rng.choice(np.flatnonzero(np.abs(noise) >= np.abs(noise).max() / 10))
        return escape_formula(Path(path).name), noise.take(start + np.arange(sample_count), mode="wrap")


def _read_start(path: str, max_s: float) -> np.ndarray:
    """Return at most the first `max_s` seconds of a recording, which must not be silent."""
    try:
        samples = read_audio(path, max_s=max_s)
    except UserError:
        if measure_recording(path, None, use_timestamps=False).seconds <= max_s:
            raise
        samples = read_audio(path, AudioSegment(0, max_s), max_s=max_s)
    if _compute_power(samples) <= _SILENT_POWER:
        raise UserError(f"{path}: expected noise or an impulse response, found silence. Remove the file.")
    return samples


def _compute_power(samples: np.ndarray) -> float:
    return max(float(np.square(samples, dtype=np.float64).sum()) / max(len(samples), 1), 1e-30)
