"""Adapts subword posteriors to the beam search decoder, which mishandles a bare word delimiter.

Like pyctcdecode, the decoder keeps one flag for all hypotheses that says that the last token was a bare `▁`.
Even an improbable `▁` then splits a word of the best hypothesis. So the decoder never gets that token: it
becomes a blank, and its probability moves to the word-initial form of the next token. The cost: the
frames `▁`, `a`, `▁a` give one word instead of two. A tokenizer that has `▁a` does not write `▁`, `a`.

Axes: T frames, S distinct spellings, L labels of the decoder, C spellings that continue a word.
"""

import numpy as np

from fl_app.models.subword_alphabet import WORD_START

_NEGLIGIBLE_PROB = 1e-4


class SubwordLabels:
    """The decoder's `labels` for distinct `spellings`, which include the blank and the delimiter."""

    def __init__(self, spellings: list[str]) -> None:
        continuations = [spelling for spelling in spellings if spelling[:1] not in ("", " ")]
        word_starts = [f" {spelling}" for spelling in continuations]
        self._delimiter = spellings.index(" ")
        labels = dict.fromkeys([*spellings, *word_starts])
        del labels[" "]
        columns = {label: index for index, label in enumerate(labels)}
        self.labels = [label.replace(" ", WORD_START) for label in labels]
        self._blank = columns[""]
        self._continuation_C = np.array([columns[label] for label in continuations], int)
        self._word_start_C = np.array([columns[label] for label in word_starts], int)

    def convert_log_probs(self, log_probs_TS: np.ndarray) -> np.ndarray:
        """Return the (T, L) log probabilities of `labels`."""
        probs_TS = np.exp(log_probs_TS)
        probs_TL = np.zeros((len(probs_TS), len(self.labels)), probs_TS.dtype)
        probs_TL[:, : probs_TS.shape[1] - 1] = np.delete(probs_TS, self._delimiter, axis=1)
        # The probability that the last token was the delimiter, and that each continuation followed it.
        pending_prob, moved_C = 0.0, np.zeros(len(self._continuation_C))
        for probs_L, delimiter_prob in zip(probs_TL, probs_TS[:, self._delimiter].tolist(), strict=True):
            if pending_prob > _NEGLIGIBLE_PROB or moved_C.any():
                # A token that lasts several frames must keep its form, or CTC would output it twice.
                moved_C = probs_L[self._continuation_C] * np.minimum(pending_prob + moved_C, 1)
                moved_C[moved_C < _NEGLIGIBLE_PROB] = 0
                probs_L[self._continuation_C] -= moved_C
                probs_L[self._word_start_C] += moved_C
            pending_prob = delimiter_prob + pending_prob * probs_L.item(self._blank)
            probs_L[self._blank] += delimiter_prob
        return np.log(probs_TL.clip(1e-30))
