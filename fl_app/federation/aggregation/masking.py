"""Additive masks for secure aggregation. The pairwise masks cancel only in the sum of the whole cohort."""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fl_app.federation.aggregation.cohort import Cohort

# Small enough to stay in the CPU's cache between the cipher and the addition.
_BLOCK_BYTES = 1 << 17

MaskStream = tuple[bytes, np.ufunc]  # A seed, and whether its stream is added or subtracted.


def derive_mask_streams(
    name: str, round_key: X25519PrivateKey, self_seed: bytes, cohort: Cohort
) -> list[MaskStream]:
    """Return the self-mask of the site `name`, and its pairwise mask with each other site."""
    streams: list[MaskStream] = [(self_seed, np.add)]
    for other, statement in cohort.statements.items():
        if other != name:
            secret = round_key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(statement.round_key)))
            derivation = HKDF(hashes.SHA256(), 32, salt=None, info=f"fedasr mask 2 {cohort.hash}".encode())
            streams.append((derivation.derive(secret), np.add if name < other else np.subtract))
    return streams


def apply_masks(values: np.ndarray, chunk: slice, streams: Sequence[MaskStream]) -> None:
    """Mask `values`, the contents of `chunk`, in place."""
    # The first four bytes are ChaCha20's counter. The rest give each chunk its own keystream.
    nonce = bytes(4) + chunk.start.to_bytes(12, "little")
    ciphers = [
        (Cipher(algorithms.ChaCha20(seed, nonce), None).encryptor(), operation) for seed, operation in streams
    ]
    zeros, stream = bytes(_BLOCK_BYTES), bytearray(_BLOCK_BYTES)
    noise = np.frombuffer(stream, values.dtype)
    for start in range(0, len(values), len(noise)):
        block = values[start : start + len(noise)]
        for cipher, operation in ciphers:
            cipher.update_into(zeros, stream)
            operation(block, noise[: len(block)], out=block)


def remove_self_masks(total: np.ndarray, chunk: slice, seeds: Sequence[bytes]) -> None:
    """Subtract the self-masks of `seeds` from `total`, the sum for `chunk`, in place."""
    apply_masks(total, chunk, [(seed, np.subtract) for seed in seeds])
