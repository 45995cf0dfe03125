"""RSA keys derived from a name, so that tests can sign as a released run's nodes without a stored key."""

import hashlib
from functools import cache

from cryptography.hazmat.primitives.asymmetric import rsa

_PUBLIC_EXPONENT = 65537


def _derive_prime(label):
    """Return the first probable 1,024-bit prime after a number that `label` determines."""
    candidate = int.from_bytes(hashlib.shake_256(label.encode()).digest(128)) | 3 << 1022 | 1
    while not (
        all(candidate % divisor for divisor in range(3, 2000, 2))
        and candidate % _PUBLIC_EXPONENT != 1
        and pow(2, candidate - 1, candidate) == 1
    ):
        candidate += 2
    return candidate


@cache
def derive_key(name):
    p, q = _derive_prime(f"{name} p"), _derive_prime(f"{name} q")
    d = pow(_PUBLIC_EXPONENT, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(_PUBLIC_EXPONENT, p * q)
    crt = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    return rsa.RSAPrivateNumbers(p, q, d, *crt, public).private_key()
