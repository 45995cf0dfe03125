"""The features of SeamlessM4TFeatureExtractor, for all frames at once. Axes: T windows, S samples, M bins."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import SeamlessM4TFeatureExtractor

from fl_app.models.device import to_device
from fl_app.models.w2v_bert.family import EXTRACTOR_CONFIG

WINDOW_SAMPLES, HOP_SAMPLES, WINDOWS_PER_FRAME = 400, 160, EXTRACTOR_CONFIG["stride"]
_FFT_LENGTH, _PRE_EMPHASIS, _INT16_SCALE = 512, 0.97, 2**15


def count_windows(sample_count: int) -> int:
    """Return the number of analysis windows in `sample_count` audio samples."""
    return max(0, (sample_count - WINDOW_SAMPLES) // HOP_SAMPLES + 1)


class Filterbank:
    """Kaldi log-mel features, normalised per utterance. Each frame stacks two windows."""

    def __init__(self, device: torch.device) -> None:
        extractor = SeamlessM4TFeatureExtractor()
        self._window_S = to_device(extractor.window, device)
        self._filters = to_device(extractor.mel_filters, device)

    def __call__(self, waveform: np.ndarray) -> Tensor:
        """Return the fp32 frames. An odd number of windows is padded, as in transformers."""
        samples = to_device(waveform, self._window_S.device).double() * _INT16_SCALE
        x_TS = samples.unfold(0, WINDOW_SAMPLES, HOP_SAMPLES)
        x_TS = x_TS - x_TS.mean(1, keepdim=True)
        x_TS = x_TS - _PRE_EMPHASIS * torch.cat([x_TS[:, :1], x_TS[:, :-1]], 1)
        spectrum = torch.fft.rfft(x_TS * self._window_S, _FFT_LENGTH)
        power = spectrum.real.square() + spectrum.imag.square()
        x_TM = (power @ self._filters).clamp_min(torch.finfo(torch.float32).eps).log()
        x_TM = (x_TM - x_TM.mean(0)) / (x_TM.var(0) + 1e-7).sqrt()
        x_TM = pad(x_TM.float(), (0, 0, 0, -len(x_TM) % WINDOWS_PER_FRAME))
        return x_TM.reshape(len(x_TM) // WINDOWS_PER_FRAME, -1)
