"""Builds NVFlare's default kits, then replaces their policies by those of server/ and client/."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from string import Template

from cryptography.hazmat.primitives.serialization import Encoding

from fl_app.common.files import get_package_data_path
from fl_app.flare.entry_points import EntryPoint
from fl_app.flare.lighter import build_upstream_kits
from fl_app.kit.connectivity import is_loopback
from fl_app.kit.keys import generate_key, write_key
from fl_app.kit.manifest import sign_manifest
from fl_app.kit.startup_kit import MEMBERSHIP_FILE, Kit, KitKind
from fl_app.provisioning.certificate_authority import CertificateAuthority
from fl_app.provisioning.project import Participant, Project

_KIND_BY_TYPE: dict[str, KitKind] = {"server": "server", "client": "site", "admin": "admin"}


def build_kits_with_keys(
    project: Project, participants: Sequence[Participant], authority: CertificateAuthority, directory: Path
) -> dict[str, Kit]:
    """Generate and certify a key for each of `participants`, and store it only in that one's new kit."""
    keys = {participant: generate_key() for participant in participants}
    authority.issue_certificates({participant: key.public_key() for participant, key in keys.items()})
    kits = build_kits(project, participants, authority, directory)
    for participant, key in keys.items():
        write_key(kits[participant.name].key_file, key)
    return kits


def build_kits(
    project: Project, participants: Sequence[Participant], authority: CertificateAuthority, directory: Path
) -> dict[str, Kit]:
    """Build kits without keys in `directory`, by name, for `participants` that `authority` has certified."""
    excluded_fields = {"participants": {"__all__": {"enroll"}}}
    upstream_project = project.model_dump(mode="json", exclude_none=True, exclude=excluded_fields)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as work_directory:
        upstream_directory = build_upstream_kits(upstream_project, work_directory)
        for participant in participants:
            (upstream_directory / participant.name).rename(directory / participant.name)
    signed_lists, kits = authority.sign_lists(), {}
    for participant in participants:
        kit = kits[participant.name] = Kit.open(directory / participant.name, _KIND_BY_TYPE[participant.type])
        kit.directory.chmod(0o700)
        kit.certificate_file.write_text(authority.registry.entries[participant.name].certificate_pem)
        kit.root_certificate_file.write_bytes(authority.root_certificate.public_bytes(Encoding.PEM))
        for name in signed_lists if kit.kind == "server" else [MEMBERSHIP_FILE]:
            (kit.startup / name).write_text(signed_lists[name])
        if kit.kind == "server":
            _set_listen_address(kit, participant.hosts)
        _install_policies(kit, participant.role or "site")
        sign_manifest(kit, authority.key)
    return kits


def _set_listen_address(kit: Kit, hosts: list[str]) -> None:
    """NVFlare binds loopback or all interfaces by the server's name, which may not be in `hosts`."""
    config = kit.nvflare_config
    config["servers"][0]["service"]["target"] = f"{min(hosts, key=is_loopback)}:{kit.server_address[1]}"
    kit.nvflare_config_file.write_text(json.dumps(config, indent=2))


def _install_policies(kit: Kit, role: str) -> None:
    shutil.copyfile(get_package_data_path("provisioning/comm_config.json"), kit.local / "comm_config.json")
    if kit.kind == "admin":
        script = kit.startup / "fl_admin.sh"
        script.write_text(script.read_text().replace("nvflare.fuel.hci.tools.admin", EntryPoint.CONSOLE))
        return
    # The upstream scripts would start NVFlare without the restrictions of `fedasr site start`.
    for file in (*kit.startup.glob("*.sh"), *kit.local.glob("*.default"), *kit.local.glob("*.sample")):
        file.unlink()
    (kit.directory / "readme.txt").unlink()
    shutil.copyfile(get_package_data_path("provisioning/log_config.json"), kit.local / "log_config.json")
    for file in get_package_data_path("server" if kit.kind == "server" else "client").iterdir():
        if file.suffix in (".json", ".yaml"):
            text = Template(file.read_text()).safe_substitute(EntryPoint.__members__)
            (kit.local / file.name).write_text(text.replace("\nrole: site\n", f"\nrole: {role}\n"))
