"""Greedy CTC decoding, with word times and confidences. Axes: T frames, V tokens."""

from collections.abc import Sequence

import numpy as np

from fl_app.models.alphabet import Alphabet, WordSpan
from fl_app.recognition.ctc_likelihood import compute_log_likelihoods
from fl_app.recognition.recogniser import Posteriors, Word


def decode_greedily(alphabet: Alphabet, log_probs_TV: np.ndarray) -> list[WordSpan]:
    """Return the words of the best path, each with its frame range."""
    return alphabet.split_words(log_probs_TV.argmax(1))


def build_words(posteriors: Posteriors, spans: Sequence[WordSpan]) -> list[Word]:
    """Give each span its times, and as confidence the CTC probability of its text over its frames."""
    alphabet, start_s, frame_s, log_probs_TV = posteriors
    probs = np.exp(compute_log_likelihoods(alphabet, np.asarray(log_probs_TV), spans)).clip(0, 1).tolist()
    return [
        Word(text, round(start_s + first * frame_s, 3), round(start_s + stop * frame_s, 3), round(prob, 3))
        for (text, first, stop), prob in zip(spans, probs, strict=True)
    ]
