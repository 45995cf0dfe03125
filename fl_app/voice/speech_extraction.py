"""Extracts a recording's net speech: the samples that the voice activity detector accepts."""

from collections import defaultdict
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_app.audio.channels import mix_channels, select_mix_channels, to_mono
from fl_app.audio.decoding import SAMPLE_RATE_HZ, build_unreadable_error, decode_blocks, require_finite
from fl_app.audio.vad import FRAME_SAMPLES, compute_speech_probabilities

CHUNK_S = 3
MIN_SPEECH_S, MAX_SPEECH_S = CHUNK_S, 30
_SPEECH_THRESHOLD = 0.5
_MIN_COHERENCE = 0.97  # A second voice passes if it is 30 dB down.
_BLOCKS_PER_BATCH = 32  # Blocks last one second, so this is a whole number of the detector's frames.


class ExtractedSpeech(NamedTuple):
    """The net speech of a recording."""

    speech: np.ndarray
    is_mixture: bool  # It is the mean of channels with different signals, such as the two ends of a call.
    is_whole: bool  # False if reading stopped at the duration limit.


def get_duration_s(samples: np.ndarray) -> float:
    """Return the duration of `samples` in seconds."""
    return len(samples) / SAMPLE_RATE_HZ


def remove_non_speech(samples: np.ndarray) -> np.ndarray:
    """Return the speech frames of `samples`, concatenated."""
    is_speech = compute_speech_probabilities(samples) >= _SPEECH_THRESHOLD
    return samples[is_speech.repeat(FRAME_SAMPLES)[: len(samples)]]


def read_speech(path: str | Path, max_speech_s: float, channel: int | None = None) -> ExtractedSpeech:
    """Decode `path` only until it has given over `max_speech_s` of speech. `channel` is counted from 0."""
    speech_parts, is_whole = [np.empty(0, np.float32)], True
    mix_energy, channel_energies = 0.0, defaultdict[int, float](float)
    for batch in batched(decode_blocks(path, None, use_timestamps=False), _BLOCKS_PER_BATCH, strict=False):
        mono_parts = []
        for tracks, group in groupby(batch, lambda block: block.tracks):
            blocks = [block.samples_SC for block in group]
            if channel is not None:
                mono_parts += [_select_channel(path, samples_SC, channel) for samples_SC in blocks]
                continue
            channels = select_mix_channels(blocks, tracks)
            mono_parts += [mix_channels(samples_SC, channels) for samples_SC in blocks]
            for position, index in enumerate(channels):
                channel_energies[position] += sum(_compute_energy(block[:, index]) for block in blocks)
        require_finite(path, samples := np.concatenate(mono_parts))
        speech_parts.append(remove_non_speech(samples))
        mix_energy += _compute_energy(samples)
        if sum(map(get_duration_s, speech_parts)) > max_speech_s:
            is_whole = False
            break
    # The mix reaches the channels' mean amplitude only if they carry the same signal.
    mean_amplitude = sum(map(np.sqrt, channel_energies.values())) / max(len(channel_energies), 1)
    is_mixture = channel is None and bool(np.sqrt(mix_energy) < _MIN_COHERENCE * mean_amplitude)
    return ExtractedSpeech(np.concatenate(speech_parts), is_mixture, is_whole)


def truncate_speech(speech: np.ndarray, max_s: float) -> np.ndarray:
    """Return the first `max_s` seconds of `speech`."""
    return speech[: round(max_s * SAMPLE_RATE_HZ)]


def split_into_chunks(speech: np.ndarray) -> list[np.ndarray]:
    """Split `speech` into chunks of `CHUNK_S`. The last has from 0.5 to 1.5 times that length."""
    size = CHUNK_S * SAMPLE_RATE_HZ
    return np.split(speech, range(size, len(speech) - size // 2 + 1, size))


def _compute_energy(samples: np.ndarray) -> float:
    return float(np.square(samples, dtype=np.float64).sum())


def _select_channel(path: str | Path, samples_SC: np.ndarray, channel: int) -> np.ndarray:
    if channel >= samples_SC.shape[1]:
        raise build_unreadable_error(path, f"no channel {channel + 1} among its {samples_SC.shape[1]}")
    return to_mono(samples_SC, channel)
