"""Extracts each system's features from a recording's speech."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from fl_app.voice.acoustics import filter_to_telephone_band, measure_bandwidth_hz, measure_clarity_db
from fl_app.voice.formants import STEP_S, compute_formant_features
from fl_app.voice.mfcc import compute_mfcc
from fl_app.voice.speaker_embedding import SpeakerEncoder
from fl_app.voice.speech_extraction import MIN_SPEECH_S, get_duration_s, split_into_chunks

_MIN_VOWELS_S = 0.5

FeatureChunks = list[np.ndarray]  # An array for each chunk of speech, with a row for each frame.


class VoiceFeatures(NamedTuple):
    """A recording's acoustic measurements, and its features for each system."""

    chunk_durations_s: list[float]
    bandwidth_hz: int
    clarity_db: dict[str, float]
    by_system: dict[str, FeatureChunks]


class TooLittleSpeech(Exception):
    """A recording has too little speech, or too few vowels, for a comparison."""


class VoiceFeatureExtractor(BaseModel, frozen=True):
    """Maps speech to `VoiceFeatures`. Its fields are stored with a validated system."""

    formant_bandwidths: bool = True
    formant_deltas: bool = False
    encoder: SpeakerEncoder | None = None

    @property
    def systems(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        formants = partial(
            compute_formant_features, bandwidths=self.formant_bandwidths, deltas=self.formant_deltas
        )
        embedding = {"embedding": self.encoder} if self.encoder else {}
        return {"mfcc": compute_mfcc, "formants": formants, **embedding}

    def __call__(self, speech: np.ndarray, condition: str = "recorded") -> VoiceFeatures:
        """In the telephone `condition` both sides are band-limited, so the channel does not affect scores."""
        if get_duration_s(speech) < MIN_SPEECH_S:
            speech_s = np.floor(100 * get_duration_s(speech)) / 100
            raise TooLittleSpeech(f"too little speech: {speech_s} s, where {MIN_SPEECH_S} s are needed")
        chunks = split_into_chunks(filter_to_telephone_band(speech) if condition == "telephone" else speech)
        by_system = {name: list(map(extract, chunks)) for name, extract in self.systems.items()}
        if (vowels_s := sum(map(len, by_system["formants"])) * STEP_S) < _MIN_VOWELS_S:
            raise TooLittleSpeech(
                f"too little voiced speech: {vowels_s:.2f} s of vowels, where {_MIN_VOWELS_S} s are needed"
            )
        durations_s = list(map(get_duration_s, chunks))
        return VoiceFeatures(durations_s, measure_bandwidth_hz(speech), measure_clarity_db(speech), by_system)
