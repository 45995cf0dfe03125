"""Whisper's encoder, decoder and language detection for one window. Axes: B batch, T frames, C channels."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from ctranslate2 import DataType, Device, StorageView
from faster_whisper import WhisperModel
from faster_whisper.audio import pad_or_trim
from faster_whisper.transcribe import Segment

from fl_app.recognition.segmentation import Chunk

_ENCODER_FRAMES_PER_S = 50
_SCREENING_THRESHOLD = 0.15
_MIN_SWITCH_DURATION_S, _MIN_SWITCH_PROBABILITY, _MIN_SWITCH_ODDS = 2.0, 0.7, 25


class WindowModel(WhisperModel):
    """Lets language detection and decoding share one encoder pass over a window."""

    def encode_samples(self, samples: np.ndarray) -> StorageView:
        """Return the encoder output for up to 30 s of audio."""
        # faster-whisper also drops the last frame of the features.
        return self.encode(pad_or_trim(self.feature_extractor(samples)[:, :-1]))

    def decode_window(
        self, samples: np.ndarray, encoder_output: StorageView, **options: Any
    ) -> Iterable[Segment]:
        """Decode `samples` from their `encoder_output`. `options` are those of `transcribe`."""
        generate, _ = self.transcribe(samples, **options)
        return generate(encoder_output)

    def generate_segments(self, *arguments: Any) -> Callable[..., Iterable[Segment]]:
        """Defer the call that `transcribe` makes, whose last argument, `encoder_output`, is always None."""
        return partial(super().generate_segments, *arguments[:-1])

    def detect_probabilities(self, encoder_output: StorageView) -> dict[str, float]:
        """Return the probability of each language code."""
        return {token[2:-2]: prob for token, prob in self.model.detect_language(encoder_output)[0]}

    def detect_languages(self, chunks: Sequence[Chunk], encoded: StorageView, language: str) -> list[str]:
        """Return the language of each chunk. `encoded` and `language` are those of the concatenated `chunks`.

        Each chunk is screened on its own slice of `encoded`, which costs one decoder step. Only a chunk for
        which `language` is improbable there is encoded again, without its neighbours.
        """
        states_BTC = np.asarray(encoded.to(DataType.float32).to_device(Device.cpu))
        bounds = np.round(np.cumsum([chunk.duration_s for chunk in chunks]) * _ENCODER_FRAMES_PER_S)
        slices = np.split(states_BTC, bounds.astype(int), axis=1)
        languages = [language] * len(chunks)
        for index, chunk in enumerate(chunks):
            if _can_switch(chunk) and self._detect_in_slice(slices[index])[language] < _SCREENING_THRESHOLD:
                probabilities = self.detect_probabilities(self.encode_samples(chunk.samples_without_context))
                languages[index] = select_language(probabilities, chunk, language)
        return languages

    def _detect_in_slice(self, states_BTC: np.ndarray) -> dict[str, float]:
        # CTranslate2 treats an input as a spectrogram if its second axis equals the number of mel bins.
        if states_BTC.shape[1] == self.model.n_mels:
            states_BTC = states_BTC[:, :-1]
        contiguous_BTC = np.ascontiguousarray(states_BTC)  # StorageView does not copy it.
        return self.detect_probabilities(StorageView.from_array(contiguous_BTC))


def select_language(probabilities: dict[str, float], chunk: Chunk, window_language: str | None) -> str:
    """Return the most probable language, or `window_language` unless the evidence against it is strong."""
    language = max(probabilities, key=probabilities.__getitem__)
    if window_language is None:
        return language
    threshold = max(_MIN_SWITCH_PROBABILITY, _MIN_SWITCH_ODDS * probabilities[window_language])
    return language if _can_switch(chunk) and probabilities[language] >= threshold else window_language


def _can_switch(chunk: Chunk) -> bool:
    return chunk.duration_s >= _MIN_SWITCH_DURATION_S and not chunk.is_uncertain
