"""Maps the scores of one or more systems to a log10 likelihood ratio, by logistic regression."""

import numpy as np

_MAX_TRIALS_PER_CLASS = 10_000
_INVERSE_PENALTY_PER_SPEAKER = 30  # Trials share speakers, so the ridge penalty scales with the speakers.


def build_design_matrix(scores: np.ndarray, known_s: np.ndarray, questioned_s: np.ndarray) -> np.ndarray:
    """Return a row for each trial. Short clips score lower, so slope and offset depend on the durations."""
    duration_term = np.sqrt(1 / known_s + 1 / questioned_s)[:, None]
    return np.hstack([scores, scores * duration_term, duration_term, np.ones_like(duration_term)])


def fit_calibration(design: np.ndarray, is_same: np.ndarray, speaker_count: int) -> np.ndarray:
    """Return a weight for each column of `design`. Balanced classes make the odds a likelihood ratio."""
    from sklearn.linear_model import LogisticRegression  # Slow to import, and not needed by a comparison.

    rng = np.random.default_rng(0)
    classes = (rng.permutation(np.flatnonzero(mask)) for mask in (is_same, ~is_same))
    indices = np.concatenate([members[:_MAX_TRIALS_PER_CLASS] for members in classes])
    inputs = design[indices, :-1]
    mean, std = inputs.mean(0), np.maximum(inputs.std(0), 0.01)
    inverse_penalty = _INVERSE_PENALTY_PER_SPEAKER * speaker_count / len(indices)
    model = LogisticRegression(alpha=1 / inverse_penalty, class_weight="balanced", solver="newton-cholesky")
    slopes = model.fit((inputs - mean) / std, is_same[indices]).coef_[0] / std
    return np.append(slopes, model.intercept_[0] - slopes @ mean) / np.log(10)
