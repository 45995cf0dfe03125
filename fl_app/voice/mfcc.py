"""Mel-frequency cepstral coefficients, as Kaldi computes them. Axes: T frames, D dimensions."""

import kaldi_native_fbank as knf
import numpy as np

from fl_app.audio.kaldi_features import extract_kaldi_features

_COEFFICIENT_COUNT, _MEL_BIN_COUNT = 12, 26


def compute_deltas(frames_TD: np.ndarray) -> np.ndarray:
    """Return each frame's regression slope over five frames."""
    padded = np.pad(frames_TD, ((2, 2), (0, 0)), "edge")
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


def compute_mfcc(samples: np.ndarray) -> np.ndarray:
    """Return c1 to c12 of 20 ms frames every 10 ms, with deltas and double deltas."""
    options = knf.MfccOptions()
    options.frame_opts.frame_length_ms, options.frame_opts.dither = 20, 0
    options.num_ceps, options.mel_opts.num_bins = _COEFFICIENT_COUNT + 1, _MEL_BIN_COUNT
    # Kaldi floors the energies at a level meant for 16-bit integers.
    cepstra = extract_kaldi_features(knf.OnlineMfcc(options), samples * (1000 / max(samples.std(), 1e-9)))[
        :, 1:
    ]
    deltas = compute_deltas(cepstra)
    return np.hstack([cepstra, deltas, compute_deltas(deltas)])
