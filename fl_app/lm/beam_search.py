"""CTC beam search with an n-gram language model.

Axes: T frames, V tokens of the alphabet, S distinct spellings of those tokens, L labels of the decoder.
"""

import os
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fl_app.common.files import hash_file
from fl_app.errors import UserError
from fl_app.lm.subword_labels import SubwordLabels
from fl_app.models.alphabet import Alphabet, WordSpan, to_upper_case

MAX_WIDTH = 10_000
DEFAULT_ALPHA, DEFAULT_BETA = 0.5, 1.5
_MIN_TOKEN_LOG_PROB = -5.0  # Less likely tokens are pruned from a frame.
_STDERR_LOCK = threading.Lock()


@dataclass(frozen=True)
class BeamSettings:
    """The parameters of a beam search. A value out of range raises UserError."""

    width: int = 256
    # None selects the value in a bundled language model's attrs.json, or else the default.
    alpha: float | None = None  # The weight of the language model.
    beta: float | None = None  # The bonus for each word, in nats.
    # Added to the log10 probability of an out-of-vocabulary word. The decoder's default of -10 suits a
    # model of millions of words; with a small model it replaces names with vocabulary words.
    unknown_offset: float = -3.0

    def __post_init__(self) -> None:
        if not isinstance(self.width, int) or not 1 <= self.width <= MAX_WIDTH:
            raise UserError(f"--beam: expected an integer from 1 to {MAX_WIDTH:,}, found {self.width}.")
        if self.alpha is not None and not 0 <= self.alpha <= 100:
            raise UserError(f"--alpha: expected a number from 0 to 100, such as 0.5; found {self.alpha}.")
        if self.beta is not None and not -100 <= self.beta <= 100:
            raise UserError(f"--beta: expected a number from -100 to 100, such as 1.5; found {self.beta}.")
        if not -100 <= self.unknown_offset <= 0:
            raise UserError(f"unknown_offset: expected a number from -100 to 0, found {self.unknown_offset}.")


class BeamSearch:
    """A thread-safe decoder for one alphabet and one language model."""

    def __init__(
        self,
        alphabet: Alphabet,
        arpa: Path,
        settings: BeamSettings = BeamSettings(),
        *,
        binary_unigrams: Collection[str] = (),
    ) -> None:
        """With `binary_unigrams`, `arpa` is a binary KenLM model with that vocabulary, used unmodified."""
        from ctc_beam_decoder import BeamSearchDecoder

        from fl_app.lm.arpa_reader import read_arpa
        from fl_app.lm.arpa_writer import write_arpa
        from fl_app.lm.vocabulary_mapping import map_vocabulary

        self._width, self._alphabet = settings.width, alphabet
        # The decoder needs unique labels, so special tokens merge with the blank, and "A" with "a".
        ids_by_spelling: dict[str, list[int]] = {}
        for token_id, spelling in enumerate(alphabet.spellings):
            ids_by_spelling.setdefault(spelling, []).append(token_id)
        labels = list(ids_by_spelling)
        self._token_id_S = np.array([ids[0] for ids in ids_by_spelling.values()])
        self._token_id_S[labels.index("")] = alphabet.blank_id
        self._merged_ids = {index: ids for index, ids in enumerate(ids_by_spelling.values()) if len(ids) > 1}
        characters = frozenset("".join(labels).replace(" ", ""))
        has_subwords = any(label.startswith(" ") for label in labels if label != " ")
        self._subword_labels = SubwordLabels(labels) if has_subwords else None
        labels = lower_case_labels = self._subword_labels.labels if self._subword_labels else labels
        self._blank_column = labels.index("")
        unigrams: list[str] = []
        if binary_unigrams:
            # A binary model's words cannot be mapped, so the decoder's labels take their case.
            labels, unigrams = _match_case(labels, binary_unigrams, arpa)
        self._to_alphabet_case = str.maketrans("".join(labels), "".join(lower_case_labels))

        def create_decoder(path: str, unigrams: Collection[str]) -> BeamSearchDecoder:
            try:
                with _suppress_stderr():
                    return BeamSearchDecoder(
                        labels,
                        kenlm_model_path=path,
                        unigrams=sorted(unigrams),
                        alpha=DEFAULT_ALPHA if settings.alpha is None else settings.alpha,
                        beta=DEFAULT_BETA if settings.beta is None else settings.beta,
                        unk_score_offset=settings.unknown_offset,
                    )
            except ValueError as error:
                reason = str(error).splitlines()[-1]  # The lines above it name KenLM's source code.
                raise UserError(f"{arpa}: KenLM cannot load this model ({reason}). Use another.") from None

        if binary_unigrams:
            self._decoder = create_decoder(str(arpa), unigrams)
            self._vocabulary = frozenset(word.translate(self._to_alphabet_case) for word in unigrams)
        else:
            model = map_vocabulary(read_arpa(arpa), characters, arpa)
            self._vocabulary = frozenset(filter(characters.issuperset, model.words))
            # KenLM reads only from a file. This one is unlinked, so it is removed even after a kill.
            with tempfile.TemporaryFile() as file:
                write_arpa(model, file)
                file.seek(0)
                del model
                self._decoder = create_decoder(f"/dev/fd/{file.fileno()}", self._vocabulary)
        self.hash = hash_file(arpa)

    def __call__(self, log_probs_TV: np.ndarray) -> list[WordSpan]:
        """Return the most likely words, in lower case."""
        if log_probs_TV.shape[1:] != (token_count := len(self._alphabet.tokens),):
            raise UserError(
                f"Expected scores for the alphabet's {token_count} tokens in each frame, found "
                f"the shape {log_probs_TV.shape}. Check that the vocabulary belongs to this model."
            )
        if not len(log_probs_TV):
            return []
        log_probs_TS = log_probs_TV[:, self._token_id_S]
        for column, token_ids in self._merged_ids.items():
            log_probs_TS[:, column] = np.logaddexp.reduce(log_probs_TV[:, token_ids], axis=1)
        subwords = self._subword_labels
        log_probs_TL = subwords.convert_log_probs(log_probs_TS) if subwords else log_probs_TS
        frames = _select_frames(log_probs_TL, self._blank_column)
        beams = self._decoder.decode_beams(
            log_probs_TL[frames], self._width, token_min_logp=_MIN_TOKEN_LOG_PROB, prune_history=True
        )
        best = beams[0][2] if beams else []
        words = [
            (word.translate(self._to_alphabet_case), frames[start], frames[stop - 1] + 1)
            for word, (start, stop) in best
        ]
        return [part for word in words for part in self._split_unknown(word, log_probs_TS)]

    def _split_unknown(self, word: WordSpan, log_probs_TS: np.ndarray) -> list[WordSpan]:
        """Split at greedy word boundaries. The per-word penalty makes the search join unknown words."""
        text, start, stop = word
        if text in self._vocabulary:
            return [word]
        greedy_words = self._alphabet.split_words(self._token_id_S[log_probs_TS[start:stop].argmax(1)])
        parts = [(part, start + first, start + part_stop) for part, first, part_stop in greedy_words]
        return parts if len(parts) > 1 else [word]


def _match_case(labels: list[str], unigrams: Collection[str], path: Path) -> tuple[list[str], list[str]]:
    """Return `labels` in the case that spells the most `unigrams`, and the unigrams that it spells."""
    candidates = [
        (cased_labels, list(filter(frozenset("".join(cased_labels)).issuperset, unigrams)))
        for cased_labels in (labels, ["".join(map(to_upper_case, label)) for label in labels])
    ]
    cased_labels, words = max(candidates, key=lambda candidate: len(candidate[1]))
    if 2 * len(words) < len(unigrams):
        raise UserError(
            f"{path}: expected words in the recogniser's alphabet and in one case, found {len(words):,} such "
            f"words among {len(unigrams):,}. Give the ARPA file with --lm."
        )
    return cased_labels, words


def _select_frames(log_probs_TL: np.ndarray, blank: int) -> list[int]:
    """Drop all but the first of consecutive blank-only frames, as they change no hypothesis's rank."""
    is_blank_T = (log_probs_TL >= log_probs_TL[:, [blank]] + _MIN_TOKEN_LOG_PROB).sum(axis=1) == 1
    return np.flatnonzero(~np.append(False, is_blank_T[1:] & is_blank_T[:-1])).tolist()


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """KenLM prints advice and a progress bar from C++, and the decoder has no setting to stop it."""
    with _STDERR_LOCK, Path(os.devnull).open("wb") as null_file:
        sys.stderr.flush()
        stderr_copy = os.dup(2)
        try:
            os.dup2(null_file.fileno(), 2)
            yield
        finally:
            os.dup2(stderr_copy, 2)
            os.close(stderr_copy)
