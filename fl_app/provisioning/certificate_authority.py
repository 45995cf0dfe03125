"""The root CA: its key, and its registry of issued certificates."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, Self, cast

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import BaseModel

from fl_app.common.files import atomic_write, write_text
from fl_app.errors import UserError
from fl_app.federation.protocol.membership import Member, MembershipList, SignedMembershipList
from fl_app.federation.protocol.roles import Role
from fl_app.federation.protocol.signatures import sign_message
from fl_app.flare.lighter import Identity, generate_cert
from fl_app.kit.admin_list import ADMIN_LIST_FILE, AdminList, SignedAdminList, compute_credential
from fl_app.kit.certificate_checks import REPROVISION_ADVICE, require_validity_period
from fl_app.kit.keys import generate_key, read_key, write_key
from fl_app.kit.startup_kit import MEMBERSHIP_FILE
from fl_app.provisioning.project import Participant

ROOT_DAYS = 3650
CERTIFICATE_DAYS = 360
_CLOCK_SKEW = timedelta(days=1)


class CertificateRecord(BaseModel):
    """A participant's latest certificate. `issue` counts its certificates; `expelled` means revoked."""

    participant: Participant
    certificate_pem: str
    issue: int
    expelled: bool = False

    @property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate_pem.encode())


class CertificateRegistry(BaseModel):
    """The content of register.json. `serial` is the serial number of the access lists."""

    format: Literal[1] = 1
    project: str
    serial: int = 0
    entries: dict[str, CertificateRecord] = {}
    withdrawn_keys: list[str] = []  # The fingerprints of revoked keys, which are never certified again.


@dataclass
class CertificateAuthority:
    """Issues certificates and signs the access lists. Changes stay in memory until `save`."""

    key: rsa.RSAPrivateKey
    root_certificate: x509.Certificate
    registry: CertificateRegistry

    @classmethod
    def create(cls, project_name: str) -> Self:
        """Generate a root key and a self-signed certificate."""
        key, name, start = generate_key(), Identity(project_name), datetime.now(UTC) - _CLOCK_SKEW
        root = generate_cert(name, name, key, key.public_key(), ROOT_DAYS, ca=True, not_valid_before=start)
        return cls(key, root, CertificateRegistry(project=project_name))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the CA that `save` wrote to `directory`."""
        key = read_key(directory / "root.key")
        try:
            registry = CertificateRegistry.model_validate_json((directory / "register.json").read_bytes())
            return cls(key, x509.load_pem_x509_certificate((directory / "rootCA.pem").read_bytes()), registry)
        except ValueError as error:
            raise UserError(
                f"{directory}: damaged, or written by a newer fedasr. Restore it from a backup, or upgrade."
            ) from error

    def save(self, directory: Path) -> None:
        """Write the registry, and also the key and the root certificate if `directory` is new."""
        if directory.exists():
            write_text(
                directory / "register.json", self.registry.model_dump_json(indent=2, exclude_none=True)
            )
            return
        with atomic_write(directory) as temporary_directory:
            temporary_directory.mkdir(mode=0o700)
            write_key(temporary_directory / "root.key", self.key)
            (temporary_directory / "rootCA.pem").write_bytes(self.root_certificate.public_bytes(Encoding.PEM))
            self.save(temporary_directory)

    def issue_certificates(self, public_keys: dict[Participant, Any]) -> None:
        """Register a new certificate for each key, and increment the serial if the access lists change."""
        require_validity_period(self.root_certificate, "The root certificate", REPROVISION_ADVICE)
        previous_lists, now = self._build_lists(), datetime.now(UTC)
        expiry = min(now + timedelta(days=CERTIFICATE_DAYS), self.root_certificate.not_valid_after_utc)
        for participant, public_key in public_keys.items():
            hosts = participant.hosts if participant.type == "server" else [None]
            role = participant.role if participant.type == "admin" else None
            certificate = generate_cert(
                Identity(participant.name, participant.org, role),
                Identity(self.registry.project),
                self.key,
                public_key,
                server_default_host=hosts[0],
                server_additional_hosts=hosts[1:],
                not_valid_before=now - _CLOCK_SKEW,
                not_valid_after=expiry,
            )
            previous = self.registry.entries.get(participant.name)
            self.registry.entries[participant.name] = CertificateRecord(
                participant=participant,
                certificate_pem=certificate.public_bytes(Encoding.PEM).decode(),
                issue=previous.issue + 1 if previous else 1,
            )
        self.registry.serial += self._build_lists() != previous_lists

    def revoke(self, name: str) -> None:
        """Remove the participant `name` from the access lists."""
        self.registry.serial += not self.registry.entries[name].expelled
        self.registry.entries[name].expelled = True

    def _build_lists(self) -> tuple[MembershipList, AdminList]:
        members, admins, serial = {}, {}, self.registry.serial
        for name, record in self.registry.entries.items():
            if record.participant.type == "client" and not record.expelled:
                role = cast(Role, record.participant.role or "site")
                members[name] = Member.from_public_key(role, record.certificate.public_key())
            elif record.participant.type == "admin" and not record.expelled:
                admins[name] = compute_credential(record.certificate)
        return MembershipList(serial=serial, members=members), AdminList(serial=serial, credentials=admins)

    def sign_lists(self) -> dict[str, str]:
        """Return the content of roll.json and admins.json, by file name."""
        nodes, admins = self._build_lists()
        signed_nodes = SignedMembershipList(roll=nodes, signature=sign_message(self.key, nodes))
        signed_admins = SignedAdminList(admins=admins, signature=sign_message(self.key, admins))
        return {
            MEMBERSHIP_FILE: signed_nodes.model_dump_json(),
            ADMIN_LIST_FILE: signed_admins.model_dump_json(),
        }
