"""RSA-PSS signatures of protocol messages, made with a kit's key or the root key."""

from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from fl_app.federation.protocol.replies import SignableMessage

_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)


def _to_signed_bytes(message: SignableMessage) -> bytes:
    # A kit's key also authenticates logins, so the prefix provides domain separation.
    return f"fedasr {message.SIGNED_NAME} 1\n{message.model_dump_json()}".encode()


def sign_message(key: rsa.RSAPrivateKey, message: SignableMessage) -> str:
    """Return the signature of `message` in hexadecimal."""
    return key.sign(_to_signed_bytes(message), _PSS, hashes.SHA256()).hex()


def is_signed_by(public_key: Any, message: SignableMessage, signature: str) -> bool:
    """Return whether `signature` is a valid signature of `message` for `public_key`."""
    try:
        public_key.verify(bytes.fromhex(signature), _to_signed_bytes(message), _PSS, hashes.SHA256())
    except (InvalidSignature, ValueError):
        return False
    return True
