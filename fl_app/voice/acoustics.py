"""Measures the effects of a channel and a room on speech. Axes: T frames, B bands."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fl_app.audio.decoding import SAMPLE_RATE_HZ

TELEPHONE_BAND_HZ, _REFERENCE_BAND_HZ = (300, 3400), (500, 3000)
_NOISE_FLOOR_DB, _BAND_EDGE_DB = 40, 55
_FFT_SIZE = 256
_BIN_HZ = SAMPLE_RATE_HZ / _FFT_SIZE
_QUANTIZATION_POWER = 2.0**-30  # Above the noise of dithered 16-bit quantization in an empty band.
_DECAY_BAND_COUNT, _DECAY_FRAME_COUNT = 6, 3


def measure_bandwidth_hz(speech: np.ndarray) -> int:
    """Return where the spectrum first stays, for 500 Hz, 55 dB below its mean from 500 to 3,000 Hz."""
    # Unlike the mean, a quantile ignores the clicks where speech segments were concatenated.
    power = np.quantile(_compute_power_spectra(speech), 0.8, axis=0)
    low, high = (round(edge_hz / _BIN_HZ) for edge_hz in _REFERENCE_BAND_HZ)
    is_empty = power < max(power[low:high].mean() / 10 ** (_BAND_EDGE_DB / 10), _QUANTIZATION_POWER)
    windows = sliding_window_view(np.pad(is_empty, (0, low), constant_values=True), low)
    return min(round((low + windows[low:].all(1).argmax()) * _BIN_HZ), SAMPLE_RATE_HZ // 2)


def filter_to_telephone_band(speech: np.ndarray) -> np.ndarray:
    """Band-pass `speech`, and add fixed low-level noise that masks any out-of-band residue."""
    size = 1 << len(speech).bit_length()
    frequencies_hz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE_HZ)
    is_in_band = (frequencies_hz >= TELEPHONE_BAND_HZ[0]) & (frequencies_hz <= TELEPHONE_BAND_HZ[1])
    filtered = np.fft.irfft(np.fft.rfft(speech, size) * is_in_band, size)[: len(speech)]
    noise = np.random.default_rng(0).normal(0, filtered.std() / 10 ** (_NOISE_FLOOR_DB / 20), len(filtered))
    return (filtered + noise).astype(np.float32)


def measure_clarity_db(speech: np.ndarray) -> dict[str, float]:
    """Return the level's decay in 48 ms (lowered by echo and noise) and the crest factor (by clipping)."""
    low, high = (int(edge_hz / _BIN_HZ) + 1 for edge_hz in TELEPHONE_BAND_HZ)
    bands = np.array_split(_compute_power_spectra(speech)[:, low:high], _DECAY_BAND_COUNT, axis=1)
    levels_TB = 10 * np.log10(np.column_stack([band.sum(1) for band in bands]) + 1e-30)
    decay = np.quantile(levels_TB[:-_DECAY_FRAME_COUNT] - levels_TB[_DECAY_FRAME_COUNT:], 0.95)
    crest = 20 * np.log10(np.quantile(np.abs(speech - speech.mean()), 0.999) / speech.std())
    return {"decay": round(float(decay), 1), "crest": round(float(crest), 1)}


def _compute_power_spectra(speech: np.ndarray) -> np.ndarray:
    window = np.blackman(_FFT_SIZE)
    frames = speech[: len(speech) // _FFT_SIZE * _FFT_SIZE].reshape(-1, _FFT_SIZE)
    return np.abs(np.fft.rfft(frames * window)) ** 2 / (window @ window)
