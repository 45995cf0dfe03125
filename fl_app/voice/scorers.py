"""Each system maps a clip to a unit vector. The score of two clips is their cosine similarity.

Axes: T frames, D dimensions, C components, V the vector, N nuisance directions.
"""

from dataclasses import dataclass

import numpy as np

from fl_app.voice.features import FeatureChunks

_RELEVANCE_FACTOR = 16


def normalise_length(vector: np.ndarray) -> np.ndarray:
    """Scale `vector` to unit length."""
    return vector / max(float(np.linalg.norm(vector)), 1e-30)


@dataclass(frozen=True)
class EmbeddingScorer:
    """Centres a clip's mean embedding on that of the reference population."""

    centre: np.ndarray

    def compute_vector(self, clip: FeatureChunks) -> np.ndarray:
        """Return the centred mean of the embeddings in `clip`."""
        return normalise_length(np.vstack(clip).mean(0) - self.centre)


@dataclass(frozen=True)
class GmmUbm:
    """A universal background model (UBM): a Gaussian mixture that is adapted to each clip."""

    weights_C: np.ndarray
    means_CD: np.ndarray
    variances_CD: np.ndarray
    nuisance_NV: np.ndarray  # Orthogonal within-speaker directions. The squared norm is the fraction removed.

    @staticmethod
    def stack_frames(clip: FeatureChunks) -> np.ndarray:
        """Return the frames of `clip` as one array."""
        return np.vstack(clip)

    def adapt_means(self, frames_TD: np.ndarray) -> np.ndarray:
        """Return the maximum a posteriori means, with the UBM as the prior."""
        precisions_CD = 1 / self.variances_CD
        constant_C = (np.log(precisions_CD) - self.means_CD**2 * precisions_CD).sum(1) / 2
        joint_TC = frames_TD @ (self.means_CD * precisions_CD).T - frames_TD**2 @ precisions_CD.T / 2
        joint_TC += np.log(self.weights_C) + constant_C
        # The floor keeps denormal numbers, which are slow, out of the product below.
        gamma_TC = np.exp(np.maximum(joint_TC - joint_TC.max(1, keepdims=True), -40))
        gamma_TC /= gamma_TC.sum(1, keepdims=True)
        counts_C = gamma_TC.sum(0)
        return (gamma_TC.T @ frames_TD + _RELEVANCE_FACTOR * self.means_CD) / (counts_C + _RELEVANCE_FACTOR)[
            :, None
        ]

    def compute_supervector(self, frames_TD: np.ndarray) -> np.ndarray:
        """Return the scaled shift of the adapted means, as a unit vector."""
        shift_CD = self.adapt_means(frames_TD) - self.means_CD
        return normalise_length((shift_CD * np.sqrt(self.weights_C[:, None] / self.variances_CD)).ravel())

    def compute_vector(self, clip: FeatureChunks) -> np.ndarray:
        """Return the supervector of `clip`, with the nuisance directions attenuated."""
        shift_V = self.compute_supervector(self.stack_frames(clip))
        return normalise_length(shift_V - self.nuisance_NV @ shift_V @ self.nuisance_NV)


class CepstralGmmUbm(GmmUbm):
    """A `GmmUbm` with cepstral mean normalisation."""

    @staticmethod
    def stack_frames(clip: FeatureChunks) -> np.ndarray:
        """Subtract the mean frame, so that a microphone's frequency response does not affect the score."""
        frames_TD = np.vstack(clip)
        return frames_TD - frames_TD.mean(0)


VoiceScorer = GmmUbm | EmbeddingScorer  # Their fields are the arrays that a validated system stores.
SCORERS: dict[str, type[VoiceScorer]] = {
    "mfcc": CepstralGmmUbm,
    "formants": GmmUbm,
    "embedding": EmbeddingScorer,
}
