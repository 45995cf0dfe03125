"""The router's input: 90 spectral statistics of a chunk. Axes: T frames, F frequencies."""

import kaldi_native_fbank as knf
import numpy as np
from scipy import signal

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.audio.kaldi_features import extract_kaldi_features

_MFCC_COUNT = 13
FRAME_FEATURES = (*(f"mfcc{index}" for index in range(_MFCC_COUNT)), "centroid_hz", "bandwidth_hz")
STATISTICS = ("minimum", "lower quartile", "median", "upper quartile", "maximum", "mean")
_QUANTILES = (0, 0.25, 0.5, 0.75, 1)
FEATURE_COUNT = len(FRAME_FEATURES) * len(STATISTICS)
_WINDOW_SAMPLES = 512
_MIN_DENOISING_GAIN = 0.1


def compute_features(samples: np.ndarray, *, denoise: bool) -> np.ndarray:
    """Return the `STATISTICS` of each of `FRAME_FEATURES`. `samples` must be level-normalised."""
    samples = np.pad(samples, (0, max(0, 2 * _WINDOW_SAMPLES - len(samples))))
    frequencies_hz, _, spectrum_FT = signal.stft(samples, SAMPLE_RATE_HZ, nperseg=_WINDOW_SAMPLES)
    if denoise:  # Spectral subtraction. Each band's 20th percentile estimates its noise.
        noise_F = np.quantile(np.abs(spectrum_FT), 0.2, axis=1, keepdims=True)
        spectrum_FT *= (1 - 2 * noise_F / (np.abs(spectrum_FT) + 1e-12)).clip(_MIN_DENOISING_GAIN)
        samples = signal.istft(spectrum_FT, SAMPLE_RATE_HZ, nperseg=_WINDOW_SAMPLES)[1]
    weights_FT = np.abs(spectrum_FT) + 1e-12
    weights_FT /= weights_FT.sum(0)
    centroid_T = frequencies_hz @ weights_FT
    bandwidth_T = np.sqrt((frequencies_hz**2 @ weights_FT - centroid_T**2).clip(0))
    options = knf.MfccOptions()
    options.num_ceps, options.frame_opts.dither = _MFCC_COUNT, 0
    mfcc = extract_kaldi_features(knf.OnlineMfcc(options), samples * 32768)
    parts = (mfcc, np.column_stack([centroid_T, bandwidth_T]))
    statistics = [np.vstack([np.quantile(part, _QUANTILES, axis=0), part.mean(0)]) for part in parts]
    return np.hstack(statistics).T.ravel().astype(np.float32)
