"""The root-signed list of a federation's nodes, with their roles and public keys."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fl_app.federation.protocol.replies import Message, SignableMessage, Signature
from fl_app.federation.protocol.roles import Role
from fl_app.federation.protocol.signatures import is_signed_by


class Member(Message):
    """A node's entry in the membership list."""

    role: Role
    public_key: str  # PEM.

    @classmethod
    def from_public_key(cls, role: Role, public_key: Any) -> Self:
        """Return the entry of a node with `role` and the key object `public_key`."""
        pem = public_key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        return cls(role=role, public_key=pem.decode())

    def has_signed(self, message: SignableMessage, signature: str) -> bool:
        """Return whether this node made `signature` for `message`."""
        return is_signed_by(serialization.load_pem_public_key(self.public_key.encode()), message, signature)


class MembershipList(SignableMessage):
    """The nodes by name. Certificates carry no role, so only this list proves that a node is a site."""

    SIGNED_NAME = "Roll"
    STORED_DEFAULTS: ClassVar = {"format": 1}

    format: Literal[1] = 1
    serial: int  # Increases with each change, so that a site can reject a list from before a revocation.
    members: dict[str, Member]

    def list_nodes(self, *roles: Role) -> list[str]:
        """Return the names of the nodes that have one of `roles`."""
        return [name for name, member in self.members.items() if member.role in roles]


class SignedMembershipList(Message):
    """A membership list with the root's signature."""

    roll: MembershipList
    signature: Signature

    def is_signed_by_root(self, root: x509.Certificate) -> bool:
        """Return whether the key of the certificate `root` signed the list."""
        return is_signed_by(root.public_key(), self.roll, self.signature)


@dataclass(frozen=True)
class NodeIdentity:
    """A node's own credentials, and the serial of the membership list in its kit."""

    name: str
    key: rsa.RSAPrivateKey
    root: x509.Certificate
    membership_serial: int
