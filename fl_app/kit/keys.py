"""Private key files, key fingerprints and certificate subjects."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)

from fl_app.common.files import atomic_write
from fl_app.errors import UserError

KEY_BITS = 2048  # The size of NVFlare's own keys.


def generate_key() -> rsa.RSAPrivateKey:
    """Return a new RSA key of KEY_BITS bits."""
    return rsa.generate_private_key(public_exponent=65537, key_size=KEY_BITS)


def write_key(file: Path, key: rsa.RSAPrivateKey) -> None:
    """Write `key` atomically as unencrypted PEM, with mode 0600."""
    with atomic_write(file) as temporary_file:
        temporary_file.touch(mode=0o600)
        temporary_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def read_key(file: Path) -> rsa.RSAPrivateKey:
    """Raise UserError unless `file` holds an unencrypted RSA key."""
    with suppress(ValueError, TypeError):
        if isinstance(key := load_pem_private_key(file.read_bytes(), password=None), rsa.RSAPrivateKey):
            return key
    raise UserError(f"{file}: expected an unencrypted RSA key in PEM form. Restore it from a backup.")


def compute_fingerprint(public_key: Any) -> str:
    """Return the hexadecimal SHA-256 of the DER encoding of `public_key`."""
    der = public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def get_subject_field(
    certificate: x509.Certificate | x509.CertificateSigningRequest,
    field: x509.ObjectIdentifier = x509.NameOID.COMMON_NAME,
) -> str:
    """Return the value of `field` in the subject of `certificate`, or "" if it is absent."""
    return next((str(attribute.value) for attribute in certificate.subject.get_attributes_for_oid(field)), "")
