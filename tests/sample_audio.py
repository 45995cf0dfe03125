"""Speech for the tests that use real recognisers."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fl_app.audio.segment_reader import read_audio
from fl_app.models.delimiter_detection import PROBE_CLIP_PATHS

BASE, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"
RATE_HZ = 16000
SPEECH = Path(__file__).parents[2] / "shared/data/speech"
needs_speech = pytest.mark.skipif(not SPEECH.is_dir(), reason="the real corpora in ../shared/data are absent")
WATER = "please bring me some cold water"


def skip_missing_model(reason):
    """Skip a test whose model does not download. In CI it fails instead, so that no coverage is lost."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def read_probe_clip(index=2):
    """Return one of the packaged speech clips. The transcript of the default is WATER."""
    return read_audio(PROBE_CLIP_PATHS[index], max_s=30)


def make_silence(seconds):
    return np.zeros(round(seconds * RATE_HZ), np.float32)


def write_audio(path, *parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate(parts), RATE_HZ)
    return path
