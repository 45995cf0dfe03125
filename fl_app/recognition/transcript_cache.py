"""Caches the segments of each transcribed file, so that the model processes a file only once.

An entry is encrypted with a key derived from the file's bytes, so it is unreadable without the recording.
The key cannot be derived from the SHA-256 in a transcript.
"""

import hashlib
import os
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel, Field

from fl_app.common.files import atomic_write
from fl_app.models.alphabet import Alphabet
from fl_app.models.subword_alphabet import SubwordAlphabet
from fl_app.recognition.pipeline import Recording
from fl_app.recognition.recogniser import Posteriors, Recogniser, TranscriptSegment, Word
from fl_app.recognition.segmentation import SEGMENTATION_VERSION
from fl_app.recognition.sparse_log_probs import FRAME_DTYPE, SparseLogProbs

FORMAT = 2
LEGACY_FORMAT = 1
"""Has the same layout, but covers only the mean of the first track, as far as FFmpeg read it by default."""
_NONCE_BYTES = 12


class _StoredPosteriors(BaseModel):
    alphabet: int  # An index into `_StoredHeader.alphabets`.
    start: float
    frame_s: float
    count: int  # The number of frames.


class _StoredSparsePosteriors(_StoredPosteriors):
    token_count: int


class _StoredSubwordAlphabet(BaseModel, frozen=True):
    """Omits tokenizer.json, which is 400 kB for Parakeet and is needed only for training."""

    subword_tokens: tuple[str, ...]
    blank_id: int
    delimiter_id: int


class _StoredSegment(BaseModel):
    start: float
    end: float
    words: list[Word]
    language: str | None
    model_hash: str
    frames: _StoredSparsePosteriors | _StoredPosteriors | None
    channel: int = 1


class _StoredHeader(BaseModel):
    seconds: float
    alphabets: list[Annotated[_StoredSubwordAlphabet | Alphabet, Field(union_mode="left_to_right")]]
    passages: list[_StoredSegment]


class TranscriptCacheEntry:
    """The cache file of one recording and recogniser: a line of JSON, then the posteriors."""

    def __init__(
        self, directory: Path, file_hash: "hashlib._Hash", recogniser: Recogniser, version: int = FORMAT
    ) -> None:
        secret = file_hash.copy()
        context = f"fedasr {version} {SEGMENTATION_VERSION} {recogniser.hash} {recogniser.settings}"
        secret.update(context.encode())
        self._cipher = AESGCM(secret.digest())
        self._path = directory / f"{hashlib.sha256(secret.digest()).hexdigest()}.v{version}"

    def restore(self, recording: Recording) -> bool:
        """Set `recording.seconds` and `.segments`. Return False if the entry is missing or corrupt."""
        try:
            ciphertext = memoryview(self._path.read_bytes())
            plaintext = self._cipher.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None)
        except (FileNotFoundError, InvalidTag, ValueError):
            return False
        offset = plaintext.index(b"\n") + 1
        header = _StoredHeader.model_validate_json(plaintext[:offset])
        recording.seconds, alphabets = header.seconds, list(map(_restore_alphabet, header.alphabets))
        for stored in header.passages:
            fields = dict(stored)
            if frames := fields.pop("frames"):
                alphabet = alphabets[frames.alphabet]
                log_probs_TV: np.ndarray | SparseLogProbs
                if isinstance(frames, _StoredSparsePosteriors):
                    array = np.ndarray(frames.count, FRAME_DTYPE, plaintext, offset)
                    log_probs_TV = SparseLogProbs(array, frames.token_count)
                else:
                    log_probs_TV = array = np.ndarray(
                        (frames.count, len(alphabet.tokens)), "<f2", plaintext, offset
                    )
                fields["posteriors"] = Posteriors(alphabet, frames.start, frames.frame_s, log_probs_TV)
                offset += array.nbytes
            recording.segments.append(TranscriptSegment(**fields))
        return True

    def save(self, recording: Recording) -> None:
        """Write the duration and the segments of `recording` atomically."""
        header, arrays = _StoredHeader(seconds=recording.seconds, alphabets=[], passages=[]), []
        alphabet_indices: dict[Alphabet, int] = {}
        for segment in recording.segments:
            frames = None
            if segment.posteriors:
                alphabet, start, frame_s, log_probs_TV = segment.posteriors
                index, count = alphabet_indices.setdefault(alphabet, len(alphabet_indices)), len(log_probs_TV)
                frames = _StoredPosteriors(alphabet=index, start=start, frame_s=frame_s, count=count)
                if isinstance(log_probs_TV, SparseLogProbs):
                    frames = _StoredSparsePosteriors(**dict(frames), token_count=log_probs_TV.token_count)
                    arrays.append(log_probs_TV.frames_T.tobytes())
                else:
                    arrays.append(log_probs_TV.astype("<f2").tobytes())
            header.passages.append(_StoredSegment(**segment._asdict(), frames=frames))
        header.alphabets = list(map(_build_stored_alphabet, alphabet_indices))
        plaintext = b"".join([header.model_dump_json().encode(), b"\n", *arrays])
        nonce = os.urandom(_NONCE_BYTES)
        with atomic_write(self._path) as temporary_path:
            temporary_path.write_bytes(nonce + self._cipher.encrypt(nonce, plaintext, None))


def _build_stored_alphabet(alphabet: Alphabet) -> _StoredSubwordAlphabet | Alphabet:
    if not isinstance(alphabet, SubwordAlphabet):
        return alphabet
    return _StoredSubwordAlphabet(
        subword_tokens=alphabet.tokens, blank_id=alphabet.blank_id, delimiter_id=alphabet.delimiter_id
    )


@lru_cache(maxsize=16)
def _restore_alphabet(stored: _StoredSubwordAlphabet | Alphabet) -> Alphabet:
    """The entries of one model share an instance, so that its lookup tables are built once."""
    if isinstance(stored, Alphabet):
        return stored
    return SubwordAlphabet(stored.subword_tokens, stored.blank_id, stored.delimiter_id)
