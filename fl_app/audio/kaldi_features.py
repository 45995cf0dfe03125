"""Runs a streaming feature extractor of kaldi-native-fbank over a whole clip."""

from typing import Any

import numpy as np

from fl_app.audio.decoding import SAMPLE_RATE_HZ


def extract_kaldi_features(extractor: Any, samples: np.ndarray) -> np.ndarray:
    """Return the features of 16 kHz `samples`, one row per frame."""
    extractor.accept_waveform(SAMPLE_RATE_HZ, samples.tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(index) for index in range(extractor.num_frames_ready)], np.float32)
