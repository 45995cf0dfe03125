"""A participant's side of enrolment. Its private key never leaves its kit's directory."""

import gzip
import os
import tarfile
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import get_args

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fl_app.errors import UserError
from fl_app.kit.admin_list import ADMIN_LIST_FILE, read_admin_list
from fl_app.kit.certificate_checks import RENEWAL_ADVICE, require_validity_period
from fl_app.kit.keys import (
    KEY_BITS,
    compute_fingerprint,
    generate_key,
    get_subject_field,
    read_key,
    write_key,
)
from fl_app.kit.manifest import verify_manifest
from fl_app.kit.startup_kit import Kit, KitKind

PENDING_KEY_FILE, REQUEST_FILE = "pending.key", "request.csr"
_MAX_KEY_BITS = 4096  # The size of the longest signature that a message may contain.


def write_request(name: str, directory: Path) -> tuple[Path, str]:
    """Write a signing request, and return its path and the key's fingerprint. A pending key is reused."""
    try:
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    except ValueError as error:
        raise UserError(f"{name!r}: expected your name as project.yml lists it.") from error
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (directory / PENDING_KEY_FILE).exists():
        write_key(directory / PENDING_KEY_FILE, generate_key())
    key = read_key(directory / PENDING_KEY_FILE)
    request = x509.CertificateSigningRequestBuilder().subject_name(subject).sign(key, hashes.SHA256())
    (directory / REQUEST_FILE).write_bytes(request.public_bytes(serialization.Encoding.PEM))
    return directory / REQUEST_FILE, compute_fingerprint(key.public_key())


def read_request(file: Path) -> x509.CertificateSigningRequest:
    """Read a signing request, and check its key size and its signature."""
    try:
        request = x509.load_pem_x509_csr(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file}: expected the {REQUEST_FILE} from `fedasr enroll request`.") from error
    key = request.public_key()
    if not isinstance(key, rsa.RSAPublicKey) or not KEY_BITS <= key.key_size <= _MAX_KEY_BITS:
        raise UserError(f"{file}: expected an RSA key of {KEY_BITS} to {_MAX_KEY_BITS} bits.")
    if not request.is_signature_valid:
        raise UserError(f"{file}: not signed by the key that it contains. Ask for a new request.")
    return request


def install_archive(archive: Path, directory: Path) -> Kit:
    """Install a kit `archive` in `directory`, preserving settings, state and newer access lists."""
    if not directory.is_dir():
        raise UserError(f"{directory}: expected your kit, or the directory given to `fedasr enroll request`.")
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as scratch:
        new_kit = _unpack_archive(archive, Path(scratch))
        kit = Kit(directory.resolve(), new_kit.kind)
        _require_same_participant(kit, new_kit, archive)
        key_file = _find_key_file(new_kit, directory / PENDING_KEY_FILE, kit.key_file, new_kit.key_file)
        if not key_file:
            fingerprint = compute_fingerprint(new_kit.certificate.public_key())
            raise UserError(
                f"{archive}: made for {new_kit.name}'s key {fingerprint}, which is not in {directory}. "
                "Pass the directory that contains it, or send a new request."
            )
        write_key(new_kit.key_file, read_key(key_file))
        kit.startup.mkdir(exist_ok=True)
        # The root certificate is installed first, because it verifies the existing lists.
        new_kit.root_certificate_file.replace(kit.root_certificate_file)
        preserved = _list_preserved_files(kit, new_kit)
        # The pending key is deleted last, so that a second call can complete an interrupted installation.
        for file in [*new_kit.startup.rglob("*"), *new_kit.local.rglob("*")]:
            target = kit.directory / file.relative_to(new_kit.directory)
            if file.is_file() and target not in preserved:
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
    (directory / "transfer").mkdir(exist_ok=True)
    if os.geteuid() == 0:  # Root may renew the kit of a service user, who must still be able to read it.
        owner, contents = directory.stat(), [*kit.startup.rglob("*"), *kit.local.rglob("*")]
        for path in (kit.startup, kit.local, directory / "transfer", *contents):
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
    if key_file.name == PENDING_KEY_FILE:
        key_file.unlink()
        (directory / REQUEST_FILE).unlink(missing_ok=True)
    return Kit.open(directory, kit.kind)


def _unpack_archive(archive: Path, scratch: Path) -> Kit:
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{archive}: truncated, or not a kit archive. Get it again.") from error
    kits = (Kit(directory.resolve(), kind) for directory in scratch.iterdir() for kind in get_args(KitKind))
    if not (kit := next((kit for kit in kits if kit.nvflare_config_file.is_file()), None)):
        raise UserError(f"{archive}: contains no kit. Expected an archive from the CA holder.")
    try:
        verify_manifest(kit)
    except UserError as error:
        raise UserError(f"{archive}: altered since it was made. Get it again.") from error
    require_validity_period(kit.certificate, f"{archive}: its certificate", RENEWAL_ADVICE)
    return kit


def _require_same_participant(kit: Kit, new_kit: Kit, archive: Path) -> None:
    for file in kit.startup.glob("*.crt"):
        with suppress(OSError, ValueError):  # The installation may be the repair of a damaged certificate.
            certificate = x509.load_pem_x509_certificate(file.read_bytes())
            if (name := get_subject_field(certificate)) != new_kit.name:
                raise UserError(f"{archive}: made for {new_kit.name}, but this is the kit of {name}.")
            try:
                certificate.verify_directly_issued_by(new_kit.root_certificate)
            except (InvalidSignature, ValueError) as error:
                raise UserError(
                    f"{archive}: issued by another root than {kit.directory}. "
                    "Install another federation's kit in a new directory."
                ) from error


def _find_key_file(kit: Kit, *candidates: Path) -> Path | None:
    for file in candidates:
        with suppress(FileNotFoundError, UserError):
            if read_key(file).public_key() == kit.certificate.public_key():
                return file
    return None


def _list_preserved_files(kit: Kit, new_kit: Kit) -> set[Path]:
    files = {kit.settings_file} if kit.settings_file.exists() else set()
    serial = new_kit.read_membership().roll.serial
    with suppress(UserError):
        if kit.read_membership().roll.serial > serial:
            files.add(kit.membership_file)
    with suppress(UserError):
        if read_admin_list(kit).serial > serial:
            files.add(kit.startup / ADMIN_LIST_FILE)
    return files
