"""Log-mel features and their subsampling, for a whole pack at once.

The utterances are concatenated with zeros between them, which equal the padding that each would have alone.
Axes: M mel frames, F mel bins, T output frames, C channels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.models.device import to_device
from fl_app.models.ops.attention import Pack
from fl_app.models.parakeet.family import FFT_SAMPLES, HOP_SAMPLES, PREEMPHASIS, WINDOW_SAMPLES

_LOG_OFFSET, _STD_OFFSET = 2**-24, 1e-5
_GAP_FRAMES = 2  # Output frames. They cover half an FFT window even at a subsampling factor of 2.


class Subsampler:
    """Computes what the ParakeetFeatureExtractor and the subsampling module of transformers compute."""

    def __init__(self, module: Any, config: Any, device: torch.device) -> None:
        self._module, self._factor, self._device = module, config.subsampling_factor, device
        self.stride_samples = self._factor * HOP_SAMPLES
        filters = mel_filter_bank(
            FFT_SAMPLES // 2 + 1,
            config.num_mel_bins,
            0,
            SAMPLE_RATE_HZ / 2,
            SAMPLE_RATE_HZ,
            "slaney",
            "slaney",
        )
        self._filters = torch.tensor(filters, dtype=torch.float32, device=device)
        self._window = torch.hann_window(WINDOW_SAMPLES, periodic=False, device=device)

    def count_frames(self, sample_count: int) -> int:
        """Return the number of output frames: 0 below two mel frames, which have no standard deviation."""
        mel_count = sample_count // HOP_SAMPLES
        return -(-mel_count // self._factor) if mel_count > 1 else 0

    def __call__(self, waveforms: Sequence[np.ndarray], pack: Pack) -> Tensor:
        """Return the (T, C) frames of `pack`, whose lengths are the frame counts of `waveforms`."""
        rows_T, length = pack.get_gapped_rows(_GAP_FRAMES)
        starts = np.cumsum([0, *pack.lengths[:-1]]) + _GAP_FRAMES * np.arange(len(waveforms))
        starts, lengths = starts * self._factor, np.array(list(map(len, waveforms))) // HOP_SAMPLES
        x = self.compute_log_mel(waveforms, starts, length * self._factor)
        x = x[None, :, :, None].permute(0, 3, 1, 2)  # Channels-last, which the convolutions preserve.
        for layer in self._module.layers:
            if isinstance(layer, torch.nn.Conv2d):
                x = layer(x)
                continue
            # Each activation ends a stage with stride 2. The next stage needs zeros in the gaps again.
            starts, lengths = starts // 2, (lengths + 1) // 2
            x = x.relu_() if isinstance(layer, torch.nn.ReLU) else layer(x)
            if len(gap_rows := _list_gap_rows(starts, lengths, x.shape[2])):
                x.index_fill_(2, to_device(gap_rows, self._device), 0)
        return self._module.linear(x[0].transpose(0, 1).index_select(0, rows_T).flatten(1))

    def compute_log_mel(self, waveforms: Sequence[np.ndarray], starts: np.ndarray, mel_count: int) -> Tensor:
        """Return (`mel_count`, F) features that have each waveform's at its start, and zeros elsewhere."""
        samples = np.zeros((mel_count + 1) * HOP_SAMPLES, np.float32)
        for waveform, start in zip(waveforms, starts * HOP_SAMPLES, strict=True):
            samples[start : start + len(waveform)] = waveform
            samples[start + 1 : start + len(waveform)] -= PREEMPHASIS * waveform[:-1]
        with torch.autocast(self._device.type, enabled=False):
            spectrum = torch.stft(
                to_device(samples, self._device),
                FFT_SAMPLES,
                HOP_SAMPLES,
                WINDOW_SAMPLES,
                self._window,
                pad_mode="constant",
                return_complex=True,
            ).T
            power = spectrum.real.square() + spectrum.imag.square()
            log_mel_MF = (power @ self._filters).add_(_LOG_OFFSET).log_()
        features_MF = torch.zeros_like(log_mel_MF[:mel_count])
        for waveform, start in zip(waveforms, starts, strict=True):
            rows = slice(start, start + len(waveform) // HOP_SAMPLES)
            std_F, mean_F = torch.std_mean(log_mel_MF[rows], 0)
            torch.div(log_mel_MF[rows] - mean_F, std_F + _STD_OFFSET, out=features_MF[rows])
        return features_MF


def _list_gap_rows(starts: np.ndarray, lengths: np.ndarray, row_count: int) -> np.ndarray:
    stops = [*starts[1:], row_count]
    return np.concatenate([np.arange(*bounds) for bounds in zip(starts + lengths, stops, strict=True)])
