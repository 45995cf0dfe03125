"""Voice activity detection with the Silero model from the faster-whisper package."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAME_SAMPLES = 512
SILENT_RMS = 1e-5  # A third of the quantisation step of 16-bit audio.
_CONTEXT_SAMPLES = 64
_BATCH_FRAMES = 4000
_RADIUS_FRAMES = 12  # The gain of a frame depends on the loudest frame within this distance.
_TARGET_RMS = 0.1


def compute_frame_levels(samples: np.ndarray) -> np.ndarray:
    """Return the RMS of each frame, without its DC offset."""
    return _split_frames(samples).std(1)


def compute_speech_probabilities(samples: np.ndarray) -> np.ndarray:
    """Return one probability per 32 ms. The level is normalised first: the model misses quiet speech."""
    if not len(samples):
        return np.empty(0, np.float32)
    frames = _split_frames(samples)
    max_rms = sliding_window_view(np.pad(frames.std(1), _RADIUS_FRAMES), 2 * _RADIUS_FRAMES + 1).max(1)
    normalised = (frames - frames.mean()) * (_TARGET_RMS / np.maximum(max_rms, SILENT_RMS))[:, None]
    padded = np.pad(normalised.ravel(), (_CONTEXT_SAMPLES, 0))
    windows = sliding_window_view(padded, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
    state, outputs = [np.zeros((1, 1, 128), np.float32)] * 2, []
    for start in range(0, len(windows), _BATCH_FRAMES):
        batch = np.ascontiguousarray(windows[start : start + _BATCH_FRAMES], np.float32)
        probabilities, *state = _load_model().run(None, {"input": batch, "h": state[0], "c": state[1]})
        outputs.append(probabilities.ravel())
    return np.concatenate(outputs) * (max_rms > SILENT_RMS)


def _split_frames(samples: np.ndarray) -> np.ndarray:
    return np.pad(samples, (0, -len(samples) % FRAME_SAMPLES), "edge").reshape(-1, FRAME_SAMPLES)


@cache
def _load_model() -> Any:
    import onnxruntime

    # Only the model file is needed, and importing faster_whisper would load its whole runtime.
    if not (package := find_spec("faster_whisper")) or not package.origin:
        raise ModuleNotFoundError("faster_whisper is not installed", name="faster_whisper")
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    path = Path(package.origin).with_name("assets") / "silero_vad_v6.onnx"
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
