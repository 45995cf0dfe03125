"""Finds the content of one channel that is not a delayed, filtered or reverberated copy of another.

Axes: S samples, T frames, F frequency bins. Levels are in dB.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fl_app.audio.decoding import SAMPLE_RATE_HZ

HOP_SAMPLES = 256
_FRAME_S = HOP_SAMPLES / SAMPLE_RATE_HZ
_WINDOW = np.hanning(2 * HOP_SAMPLES + 1)[:-1].astype(np.float32)
_BINS = slice(6, 86)  # 190 to 2,700 Hz: within the telephone band.
_BAND_BINS = 16
_MIN_POWER = 1e-7  # Near the quantisation noise of 16-bit audio.
_NOISE_PERCENTILE, _ACTIVE_MARGIN_DB = 20, 19  # Stationary noise exceeds this in 1 cell of 10 million.
_DYNAMIC_RANGE_DB = 60
_MIN_ACTIVE_FRAMES = 4
_MAX_LAG_FRAMES = 40
_MIN_CORRELATION_Z = 4
_DECAY_RATES_DB_PER_S = (1000, 150, 50, 15)
_MIN_MARGIN_DB, _MAX_MARGIN_DB = 5, 13
_EQUAL_LEVEL_DB = 3
_FITTED_FRAMES, _EXACT_FIT_DB = 500, 1


class Spectrogram:
    """The telephone-band STFT of one channel. `is_active` is False for silence and stationary noise."""

    def __init__(self, samples_S: np.ndarray) -> None:
        padded = np.pad(samples_S, (HOP_SAMPLES, HOP_SAMPLES + -len(samples_S) % HOP_SAMPLES))
        frames = sliding_window_view(padded, len(_WINDOW))[::HOP_SAMPLES]
        # With the default `norm`, NumPy computes in float64, which is several times slower.
        self._spectrum_TF = np.fft.rfft(frames * _WINDOW, norm="forward")[:, _BINS] * len(_WINDOW)
        self.power_TF = np.square(np.abs(self._spectrum_TF))
        self.level_TF = 10 * np.log10(self.power_TF + _MIN_POWER)
        noise_F = np.sort(self.level_TF[::2].T)[:, len(frames) // 2 * _NOISE_PERCENTILE // 100]
        self.noise_F = np.maximum(noise_F, self.level_TF.max() - _DYNAMIC_RANGE_DB - _ACTIVE_MARGIN_DB)
        self.is_active_TF = self.level_TF > self.noise_F + _ACTIVE_MARGIN_DB
        self.active_power_T = (self.power_TF * self.is_active_TF).sum(1)
        self.is_active = np.count_nonzero(self.active_power_T) >= _MIN_ACTIVE_FRAMES

    @cached_property
    def is_peak_TF(self) -> np.ndarray:
        """The loudest tenth of each band's cells, where a copy in another channel is most evident."""
        return self.level_TF >= _compute_band_percentiles(self.level_TF, 90)

    @cached_property
    def detail_TF(self) -> np.ndarray:
        """Level changes over 64 ms, without the part that is common to the whole spectrum."""
        level_TF = np.maximum(self.level_TF, self.noise_F)
        padded = np.pad(level_TF, ((2, 2), (0, 0)), "edge")
        change_TF = np.clip(padded[4:] - padded[:-4], -15, 15)
        return change_TF - change_TF.mean(1, keepdims=True)

    def synthesise(self, mask_TF: np.ndarray) -> np.ndarray:
        """Return the samples of the selected cells, `HOP_SAMPLES` for each frame."""
        spectrum_TF = np.zeros((len(mask_TF), HOP_SAMPLES + 1), np.complex64)
        spectrum_TF[:, _BINS] = self._spectrum_TF * mask_TF
        frames = np.fft.irfft(spectrum_TF) * _WINDOW
        return (frames[:, HOP_SAMPLES:] + np.roll(frames[:, :HOP_SAMPLES], -1, 0)).ravel()


class Excess(NamedTuple):
    """The content of a channel that another channel does not explain."""

    mask_TF: np.ndarray
    is_dominant_T: np.ndarray  # Frames in which it is most of the channel's active power.


def find_copy_lag(source: Spectrogram, target: Spectrogram) -> int | None:
    """Return the delay in frames of a copy of `source` in `target`, or None without evidence of one."""
    if not source.is_active:
        return None
    source_TF = source.detail_TF * source.is_peak_TF
    target_TF = np.pad(target.detail_TF, ((_MAX_LAG_FRAMES, _MAX_LAG_FRAMES), (0, 0)))
    lags = range(2 * _MAX_LAG_FRAMES + 1)
    correlations = np.array([np.vdot(source_TF, target_TF[lag : lag + len(source_TF)]) for lag in lags])
    noise = 1.48 * np.median(np.abs(correlations))  # A robust estimate of the standard deviation.
    if correlations.max() <= _MIN_CORRELATION_Z * noise:
        return None
    return int(correlations.argmax()) - _MAX_LAG_FRAMES


def find_excess(source: Spectrogram, target: Spectrogram, lag: int, max_gain_db: float) -> Excess:
    """Model `target` as `source` with a delay of `lag` frames, a gain for each band and a decay."""
    frame_count = len(source.level_TF)
    indexes = np.clip(np.arange(frame_count) - lag, 0, frame_count - 1)
    level_TF, is_peak_TF = source.level_TF[indexes], source.is_peak_TF[indexes]
    step = max(frame_count // _FITTED_FRAMES, 1)
    is_peak_TF, is_fitted_TF = is_peak_TF[::step], target.is_peak_TF[::step] | target.is_active_TF[::step]
    fits = []
    for rate in _DECAY_RATES_DB_PER_S:
        ramp_T1 = np.arange(frame_count, dtype=np.float32)[:, None] * (rate * _FRAME_S)
        envelope_TF = np.maximum.accumulate(level_TF + ramp_T1) - ramp_T1
        difference_TF = target.level_TF[::step] - envelope_TF[::step]
        gain_F = _compute_band_percentiles(difference_TF, 50, is_peak_TF)
        error_TF = np.abs(difference_TF - gain_F)
        fits.append((_compute_percentile(error_TF[is_fitted_TF], 50), error_TF, envelope_TF, gain_F))
        if fits[-1][0] < _EXACT_FIT_DB:
            break
    _, error_TF, envelope_TF, gain_F = min(fits, key=lambda fit: fit[0])
    envelope_TF += np.minimum(gain_F, max_gain_db)
    # A reverberated copy fits less exactly than a direct one, so it needs a wider margin.
    margin_db = min(_MIN_MARGIN_DB + 2 * _compute_percentile(error_TF[is_peak_TF], 50), _MAX_MARGIN_DB)
    # Allow for a delay of a fraction of a frame, and for a frequency response that varies between bins.
    padded = np.pad(envelope_TF, 1, "edge")
    padded = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
    envelope_TF = np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]) - margin_db / 2, padded[:, 1:-1])
    excess_TF = target.level_TF - envelope_TF
    excess_TF *= np.abs(target.level_TF - source.level_TF) > _EQUAL_LEVEL_DB  # Excludes centre-panned sound.
    excess_TF[: max(lag, 0)] = excess_TF[frame_count + min(lag, 0) :] = 0
    excess_power_T = (target.power_TF * (target.is_active_TF & (excess_TF > margin_db))).sum(1)
    return Excess(excess_TF > margin_db / 2, 2 * excess_power_T > target.active_power_T)


def _compute_percentile(values: np.ndarray, percentile: int) -> float:
    index = len(values) * percentile // 100
    return float(np.partition(values, index)[index]) if len(values) else 0


def _compute_band_percentiles(
    values_TF: np.ndarray, percentile: int, mask_TF: np.ndarray | None = None
) -> np.ndarray:
    """Return, for each bin, the percentile of its band's selected cells."""
    results = []
    for first in range(0, values_TF.shape[1], _BAND_BINS):
        band = np.s_[:, first : first + _BAND_BINS]
        values = values_TF[band].ravel() if mask_TF is None else values_TF[band][mask_TF[band]]
        results.append(_compute_percentile(values, percentile))
    return np.repeat(np.float32(results), _BAND_BINS)
