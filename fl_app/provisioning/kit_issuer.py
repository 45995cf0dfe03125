"""Issues and revokes kits in the CA holder's directory. It never overwrites a kit or an archive."""

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl_app.common.files import try_lock, write_text
from fl_app.errors import UserError
from fl_app.kit.keys import compute_fingerprint, get_subject_field
from fl_app.kit.startup_kit import MEMBERSHIP_FILE, Kit
from fl_app.provisioning.certificate_authority import CertificateAuthority, CertificateRecord
from fl_app.provisioning.enrolment import read_request
from fl_app.provisioning.kit_builder import build_kits, build_kits_with_keys
from fl_app.provisioning.project import Participant, Project


@dataclass
class KitIssuer:
    """Builds each command's output in `scratch`, then moves it into `directory`. Use `open_issuer`."""

    directory: Path
    authority: CertificateAuthority
    scratch: Path

    @property
    def entries(self) -> dict[str, CertificateRecord]:
        return self.authority.registry.entries

    def provision(self, project: Project) -> list[Path]:
        """Build a kit with a key for each new participant that does not enrol, and return the archives."""
        new = [entry for entry in project.participants if entry.name not in self.entries and not entry.enroll]
        kits = build_kits_with_keys(project, new, self.authority, self.scratch) if new else {}
        archives = self._pack_kits(kits)
        self._commit(archives | {kit.directory: self.directory / "kits" / name for name, kit in kits.items()})
        return list(archives.values())

    def describe_discrepancies(self, project: Project) -> Iterator[str]:
        """Yield each difference between `project` and the registry. Only an explicit command resolves one."""
        participants = {participant.name: participant for participant in project.participants}
        for name, participant in participants.items():
            if not (record := self.entries.get(name)):
                yield f"{name} makes its own key: approve its request with `fedasr enroll approve`."
            elif record.expelled:
                yield f"{name} is revoked, and gets no kit. Remove it from the project file."
            elif record.participant.model_copy(update={"enroll": participant.enroll}) != participant:
                others = ", and all other kits if the address changed" if participant.type == "server" else ""
                yield f"{name} has changed since its kit was made. Renew it{others}."
        for name, record in self.entries.items():
            if name not in participants and not record.expelled and record.participant.type != "server":
                yield f"{name} is no longer listed, but can connect until `fedasr enroll expel`."

    def approve(self, project: Project, request_file: Path, *, replace_key: bool) -> tuple[Path, str]:
        """Return the new archive and the key's fingerprint. Only the name and key come from the request."""
        request = read_request(request_file)
        participant = project.get_participant(name := get_subject_field(request))
        fingerprint = compute_fingerprint(request.public_key())
        other_fingerprints = [self._get_fingerprint(other) for other in self.entries if other != name]
        if fingerprint in (*self.authority.registry.withdrawn_keys, *other_fingerprints):
            raise UserError(
                f"{request_file}: its key was revoked, or is another participant's. Ask for a new request."
            )
        if name in self.entries and self._get_fingerprint(name) != fingerprint:
            if not replace_key:
                raise UserError(
                    f"{name} already has a certificate for another key. If the request really comes from "
                    f"{name} (key {fingerprint}), add --replace-key; the old key then stops working."
                )
            self._revoke_key(name)
        return self._issue_kit(project, participant, request.public_key()), fingerprint

    def renew(self, project: Project, name: str) -> Path:
        """Return an archive with a new certificate for the existing key of the participant `name`."""
        participant, record = project.get_participant(name), self._get_record(name)
        if record.expelled:
            raise UserError(f"{name} is revoked. To rejoin, it must send a new `fedasr enroll request`.")
        return self._issue_kit(project, participant, record.certificate.public_key())

    def revoke(self, name: str) -> None:
        """Revoke the key of the participant `name`, and write access lists without it."""
        if self._get_record(name).participant.type == "server":
            raise UserError(f"{name} is the server, which cannot be revoked.")
        self._revoke_key(name)
        self.authority.revoke(name)
        self._commit({})

    def _get_record(self, name: str) -> CertificateRecord:
        if name not in self.entries:
            raise UserError(f"{self.directory}: {name} has no certificate. Found: {', '.join(self.entries)}.")
        return self.entries[name]

    def _get_fingerprint(self, name: str) -> str:
        return compute_fingerprint(self.entries[name].certificate.public_key())

    def _revoke_key(self, name: str) -> None:
        registry = self.authority.registry
        registry.withdrawn_keys = sorted({*registry.withdrawn_keys, self._get_fingerprint(name)})

    def _issue_kit(self, project: Project, participant: Participant, public_key: Any) -> Path:
        self.authority.issue_certificates({participant: public_key})
        archives = self._pack_kits(build_kits(project, [participant], self.authority, self.scratch))
        self._commit(archives)
        return next(iter(archives.values()))

    def _pack_kits(self, kits: dict[str, Kit]) -> dict[Path, Path]:
        """Return the final path of each archive, by its temporary path."""
        targets = {}
        for name, kit in kits.items():
            issue = self.entries[name].issue
            file = self.scratch / (f"{name}.tar.gz" if issue == 1 else f"{name}.{issue}.tar.gz")
            file.touch(mode=0o600)
            with tarfile.open(file, "w:gz") as tar:
                tar.add(kit.directory, name, filter=_clear_owner)
            targets[file] = self.directory / "archives" / file.name
        return targets

    def _commit(self, targets: dict[Path, Path]) -> None:
        if existing := [target for target in targets.values() if target.exists()]:
            raise UserError(
                f"{existing[0]}: exists, but {self.directory / 'ca'} has no record of it. "
                "Nothing was changed. Move it away, or restore the latest ca/."
            )
        for target in targets.values():
            target.parent.mkdir(mode=0o700, exist_ok=True)
        self.authority.save(self.directory / "ca")
        for source, target in targets.items():
            source.rename(target)
        for name, text in self.authority.sign_lists().items():
            write_text(self.directory / name, text)


@contextmanager
def open_issuer(
    directory: Path, project: Project | None = None, *, create: bool = False
) -> Iterator[KitIssuer]:
    """Lock `directory` and load its CA. With `create`, an unused directory gets a new CA for `project`."""
    ca_directory = directory / "ca"
    if not ca_directory.exists():
        # The kits of a second root could not connect to the existing ones.
        if not create or any((directory / name).exists() for name in ("kits", "archives", MEMBERSHIP_FILE)):
            raise UserError(
                f"{ca_directory}: no root CA here. Restore that directory, or start a federation in a new "
                "directory with `fedasr provision`."
            )
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (lock := try_lock(directory / ".lock")):
        raise UserError(f"{directory}: locked by another fedasr command. Try again when it has ended.")
    with lock, tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as scratch:
        if project and not ca_directory.exists():
            authority = CertificateAuthority.create(project.name)
        else:
            authority = CertificateAuthority.load(ca_directory)
        if project and project.name != authority.registry.project:
            raise UserError(
                f"{ca_directory}: belongs to the project `{authority.registry.project}`, "
                f"not `{project.name}`. Restore that `name` in the project file, or use a new directory."
            )
        yield KitIssuer(directory, authority, Path(scratch).resolve())


def _clear_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
