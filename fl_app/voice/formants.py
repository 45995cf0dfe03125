"""Tracks F1 to F4 by Burg's linear prediction, on vowel-like frames. Axes: T frames, S samples."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.voice.mfcc import compute_deltas

FORMANT_COUNT = 4
CEILING_HZ = 5500
STEP_S, WINDOW_S = 0.01, 0.05  # The window is Gaussian, so its effective length is about half.
_RATE_HZ = 2 * CEILING_HZ
_POLE_COUNT = 10
_EMPHASIS_FROM_HZ = _MARGIN_HZ = 50
_PITCH_RANGE_HZ = (70, 500)
_MIN_PERIODICITY = 0.5
_LOUDNESS_RANGE_DB = 20
_F1_HZ = (200, 1300)


class FormantTracks(NamedTuple):
    """Row t is centred on WINDOW_S / 2 + t * STEP_S. A formant that was not found is NaN."""

    frequencies_hz: np.ndarray
    bandwidths_hz: np.ndarray
    is_vowel: np.ndarray


def track_formants(samples: np.ndarray) -> FormantTracks:
    """Return the formants of each frame of `samples`."""
    size = len(samples) * _RATE_HZ // SAMPLE_RATE_HZ
    # A filter's roll-off would attract a pole, so the signal is resampled with a brick-wall filter.
    resampled = np.fft.irfft(np.fft.rfft(samples.astype(np.float64)), size)
    emphasised = resampled - np.exp(-2 * np.pi * _EMPHASIS_FROM_HZ / _RATE_HZ) * np.roll(resampled, 1)
    frames_TS = _split_frames(emphasised)
    window = np.exp(-12 * np.linspace(-1, 1, frames_TS.shape[1]) ** 2)
    frequencies_hz, bandwidths_hz = _find_resonances(_fit_burg(frames_TS * window))
    is_vowel = _is_loud_and_voiced(_split_frames(resampled)) & np.isfinite(frequencies_hz).all(1)
    is_vowel &= (frequencies_hz[:, 0] >= _F1_HZ[0]) & (frequencies_hz[:, 0] <= _F1_HZ[1])
    return FormantTracks(frequencies_hz, bandwidths_hz, is_vowel)


def compute_formant_features(samples: np.ndarray, *, bandwidths: bool, deltas: bool) -> np.ndarray:
    """Return a row for each vowel-like frame: frequencies in kHz, log bandwidths, frequency deltas."""
    tracks = track_formants(samples)
    columns = [tracks.frequencies_hz / 1000]
    columns += [np.log(tracks.bandwidths_hz)] if bandwidths else []
    columns += [compute_deltas(columns[0])] if deltas else []
    rows = np.hstack(columns)
    return rows[tracks.is_vowel & np.isfinite(rows).all(1)].astype(np.float32)


def _split_frames(samples: np.ndarray) -> np.ndarray:
    return sliding_window_view(samples, round(WINDOW_S * _RATE_HZ))[:: round(STEP_S * _RATE_HZ)]


def _fit_burg(frames_TS: np.ndarray) -> np.ndarray:
    """Return the prediction polynomial of each frame, highest power first."""
    polynomials = np.zeros((len(frames_TS), _POLE_COUNT + 1))
    polynomials[:, 0] = 1
    forward = backward = frames_TS
    for order in range(1, _POLE_COUNT + 1):
        forward, backward = forward[:, 1:], backward[:, :-1]
        energy = np.vecdot(forward, forward) + np.vecdot(backward, backward)
        reflection = (-2 * np.vecdot(forward, backward) / np.maximum(energy, 1e-300))[:, None]
        forward, backward = forward + reflection * backward, backward + reflection * forward
        polynomials[:, : order + 1] += reflection * polynomials[:, order::-1]
    return polynomials


def _find_resonances(polynomials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    companions = np.tile(np.eye(_POLE_COUNT, k=-1), (len(polynomials), 1, 1))
    companions[:, 0] = -polynomials[:, 1:]
    roots = np.linalg.eigvals(companions)
    frequencies_hz = np.angle(roots) * _RATE_HZ / (2 * np.pi)
    is_formant = (frequencies_hz > _MARGIN_HZ) & (frequencies_hz < CEILING_HZ - _MARGIN_HZ)
    frequencies_hz[~is_formant] = np.nan
    radii = np.where(is_formant, np.abs(roots).clip(1e-9, 1 - 1e-9), np.nan)
    lowest = np.argsort(frequencies_hz, axis=1)[:, :FORMANT_COUNT]
    return (
        np.take_along_axis(frequencies_hz, lowest, 1),
        -np.log(np.take_along_axis(radii, lowest, 1)) * _RATE_HZ / np.pi,
    )


def _is_loud_and_voiced(frames_TS: np.ndarray) -> np.ndarray:
    window = np.hanning(frames_TS.shape[1])
    min_lag, max_lag = (_RATE_HZ // pitch_hz for pitch_hz in reversed(_PITCH_RANGE_HZ))

    def autocorrelate(rows: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.abs(np.fft.rfft(rows, 768)) ** 2)[..., : max_lag + 1]

    correlations = autocorrelate((frames_TS - frames_TS.mean(1, keepdims=True)) * window)
    correlations /= autocorrelate(window)
    power = correlations[:, 0]
    is_loud = power > np.quantile(power, 0.95) / 10 ** (_LOUDNESS_RANGE_DB / 10)
    return is_loud & (correlations[:, min_lag:].max(1) > _MIN_PERIODICITY * power)
