"""admins.json: the root-signed list of the admins who may log in."""

from typing import Literal

from cryptography import x509

from fl_app.federation.protocol.replies import Message, SignableMessage, Signature
from fl_app.kit.keys import compute_fingerprint, get_subject_field
from fl_app.kit.startup_kit import Kit

ADMIN_LIST_FILE = "admins.json"


class AdminList(SignableMessage):
    """The credential of each admin, by name."""

    SIGNED_NAME = "Admins"

    format: Literal[1] = 1
    serial: int
    credentials: dict[str, str]


class SignedAdminList(Message):
    """The content of admins.json."""

    admins: AdminList
    signature: Signature


def compute_credential(certificate: x509.Certificate) -> str:
    """Return the key's fingerprint, prefixed with an admin's role so that a role change invalidates it."""
    role = get_subject_field(certificate, x509.NameOID.UNSTRUCTURED_NAME)
    return f"{role}{role and '-'}{compute_fingerprint(certificate.public_key())}"


def read_admin_list(kit: Kit) -> AdminList:
    """Read and verify the admin list of the server's `kit`."""
    return kit.read_signed_file(ADMIN_LIST_FILE, SignedAdminList, "admins").admins
