"""The root-signed manifest of a kit's files."""

from importlib.metadata import version
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric import rsa

from fl_app.common.files import hash_file
from fl_app.errors import UserError
from fl_app.federation.protocol.replies import Digest, Message, SignableMessage, Signature
from fl_app.federation.protocol.signatures import sign_message
from fl_app.kit.admin_list import ADMIN_LIST_FILE, read_admin_list
from fl_app.kit.certificate_checks import require_matching_key, require_valid_certificates
from fl_app.kit.startup_kit import MEMBERSHIP_FILE, Kit

MANIFEST_FILE = "manifest.json"  # NVFlare would read a signature.json as its own.
_RESTORE_ADVICE = "Restore it with `fedasr enroll complete ARCHIVE --kit KIT`; settings and state remain."


class Manifest(SignableMessage):
    """The package versions that built a kit, and the SHA-256 of each file by relative path."""

    SIGNED_NAME = "Manifest"

    format: Literal[1] = 1
    versions: dict[str, str]
    files: dict[str, Digest]


class SignedManifest(Message):
    """The content of manifest.json."""

    manifest: Manifest
    signature: Signature


def get_installed_versions() -> dict[str, str]:
    """Return the versions of the packages that a kit depends on."""
    return {package: version(package) for package in ("fedasr", "nvflare")}


def _list_covered_files(kit: Kit) -> dict[str, Path]:
    """The two lists have their own signatures, and the key is checked against the certificate."""
    excluded = {kit.settings_file, kit.key_file}
    excluded |= {kit.startup / name for name in (MANIFEST_FILE, MEMBERSHIP_FILE, ADMIN_LIST_FILE)}
    paths = sorted({*kit.startup.rglob("*"), *kit.local.rglob("*")} - excluded)
    return {
        str(path.relative_to(kit.directory)): path for path in paths if path.is_symlink() or not path.is_dir()
    }


def sign_manifest(kit: Kit, root_key: rsa.RSAPrivateKey) -> None:
    """Write the manifest of the current files of `kit`, signed with `root_key`."""
    files = {name: hash_file(path) for name, path in _list_covered_files(kit).items()}
    manifest = Manifest(versions=get_installed_versions(), files=files)
    signed = SignedManifest(manifest=manifest, signature=sign_message(root_key, manifest))
    (kit.startup / MANIFEST_FILE).write_text(signed.model_dump_json(indent=2))


def verify_manifest(kit: Kit) -> Manifest:
    """Return the manifest. Raise UserError if a file or a signed list of `kit` was altered."""
    try:
        manifest = kit.read_signed_file(MANIFEST_FILE, SignedManifest, "manifest").manifest
    except (UserError, FileNotFoundError, ValueError, TypeError) as error:
        raise UserError(
            f"{kit.directory}: the kit was altered: startup/manifest.json or startup/rootCA.pem is missing, "
            f"or the manifest's signature does not match. {_RESTORE_ADVICE}"
        ) from error
    paths = _list_covered_files(kit)
    changes = [
        f"{name} was {'changed' if name in paths else 'removed'}"
        for name, digest in manifest.files.items()
        if name not in paths or hash_file(paths[name]) != digest
    ]
    advice = [_RESTORE_ADVICE] if changes else []
    if added := [f"{name} was added" for name in paths if name not in manifest.files]:
        changes += added if len(added) <= 5 else [*added[:5], f"{len(added) - 5} more were added"]
        advice.append("Move added files out of the kit.")
    if changes:
        raise UserError(f"{kit.directory}: the kit was altered: {', '.join(changes)}. {' '.join(advice)}")
    kit.read_membership()
    if kit.kind == "server":
        read_admin_list(kit)
    return manifest


def require_valid_kit(kit: Kit) -> None:
    """Raise UserError if `kit` was altered, has the wrong key, or its certificate has expired."""
    verify_manifest(kit)
    require_matching_key(kit)
    require_valid_certificates(kit)
