"""Fits each system's scorer to a reference population. The axes are those of `scorers`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd

from fl_app.voice.features import FeatureChunks, VoiceFeatures
from fl_app.voice.scorers import SCORERS, EmbeddingScorer, GmmUbm, VoiceScorer
from fl_app.voice.speech_extraction import CHUNK_S

_COMPONENT_COUNTS = {"mfcc": 64, "formants": 16}
_MAX_FRAMES, _MIN_FRAMES_PER_COMPONENT = 50_000, 50
_EM_ITERATIONS, _MAX_NUISANCE_DIRECTIONS = 15, 200
_SMOOTHING = 2  # This multiple of the mean within-speaker variance is added in every direction.


def fit_background(population: Sequence[Sequence[VoiceFeatures]]) -> dict[str, VoiceScorer]:
    """Return a scorer for each system. `population` has the recordings of each speaker."""
    return {
        name: _fit_scorer(
            name, [[features.by_system[name] for features in speaker] for speaker in population]
        )
        for name in population[0][0].by_system
    }


def _fit_scorer(system: str, speakers: list[list[FeatureChunks]]) -> VoiceScorer:
    clips = [clip for speaker in speakers for clip in speaker]
    if not issubclass(scorer_class := SCORERS[system], GmmUbm):
        return EmbeddingScorer(np.vstack([chunk for clip in clips for chunk in clip]).mean(0))
    frames_TD = np.vstack([scorer_class.stack_frames(clip) for clip in clips])
    ubm, deviations = _fit_ubm(scorer_class, frames_TD, _COMPONENT_COUNTS[system]), []
    for speaker in speakers:
        # One-second segments differ mostly in phonetic content, which is the nuisance to be learnt.
        segments = (np.array_split(ubm.stack_frames(clip), len(clip) * CHUNK_S) for clip in speaker)
        vectors = np.array([ubm.compute_supervector(frames) for group in segments for frames in group])
        deviations.append(vectors - vectors.mean(0))
    return replace(ubm, nuisance_NV=_fit_nuisance_directions(np.vstack(deviations)))


def _fit_ubm(scorer_class: type[GmmUbm], frames_TD: np.ndarray, component_count: int) -> GmmUbm:
    frames_TD = frames_TD[:: 1 + len(frames_TD) // _MAX_FRAMES].astype(np.float64)
    scaler = StandardScaler().fit(frames_TD)
    mixture = GaussianMixture(
        min(component_count, len(frames_TD) // _MIN_FRAMES_PER_COMPONENT),
        covariance_type="diag",
        reg_covar=1e-3,
        max_iter=_EM_ITERATIONS,
        init_params="k-means++",
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(scaler.transform(frames_TD))
    means_CD, variances_CD = scaler.inverse_transform(mixture.means_), mixture.covariances_ * scaler.scale_**2
    arrays = (mixture.weights_, means_CD, variances_CD, np.empty((0, means_CD.size)))
    return scorer_class(*(array.astype(np.float32) for array in arrays))


def _fit_nuisance_directions(deviations_TV: np.ndarray) -> np.ndarray:
    """Within-class covariance normalisation, smoothed because there are few samples for the dimensions."""
    _, scales_N, axes_NV = randomized_svd(deviations_TV, _MAX_NUISANCE_DIRECTIONS, n_iter=4, random_state=0)
    floor = max(_SMOOTHING * (deviations_TV**2).sum() / deviations_TV.shape[1], 1e-30)
    removed_N = 1 - 1 / np.sqrt(1 + scales_N**2 / floor)
    return np.sqrt(removed_N)[:, None] * axes_NV
