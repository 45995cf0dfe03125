"""`fedasr provision` and `fedasr enroll`: issue, renew and revoke startup kits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fl_app.cli.parameters import declare_argument, declare_option
from fl_app.cli.terminal import handle_sigterm

if TYPE_CHECKING:
    from fl_app.provisioning.kit_issuer import KitIssuer
    from fl_app.provisioning.project import Project

ProjectFile = Annotated[Path, declare_argument("PROJECT_YML", "The file that lists the participants.")]
NameArgument = Annotated[str, declare_argument("NAME", "The participant's name in project.yml.")]
KitOption = Annotated[Path, declare_option("--kit DIR", "The directory that is, or will be, your kit.")]
FederationOption = Annotated[
    Path, declare_option("--out DIR", "The federation's directory of CA and kits; the same every time.")
]


def _load_project(path: Path) -> "Project":
    from fl_app.common.yaml_config import load_settings
    from fl_app.provisioning.project import Project

    return load_settings(path, Project)


@contextmanager
def _open_issuer(directory: Path, project: "Project | None", create: bool = False) -> Iterator["KitIssuer"]:
    """Yield the issuer. Afterwards, if the membership has changed, print how to update the server."""
    from fl_app.provisioning.kit_issuer import open_issuer

    with handle_sigterm(), open_issuer(directory, project, create=create) as issuer:
        registry = issuer.authority.registry
        previous_serial = registry.serial
        server_has_kit = any(entry.participant.type == "server" for entry in issuer.entries.values())
        yield issuer
    if registry.serial != previous_serial and server_has_kit:
        print(
            f"The membership list now has serial {registry.serial}. To apply it, copy\n"
            f"  {directory / 'roll.json'} and {directory / 'admins.json'}\n"
            "to startup/ in the server's kit. The server needs no restart, and sends the list to the sites."
        )


def _print_archive(archive: Path) -> None:
    print(f"Wrote {archive}")
    print(f"It holds no key. Its owner runs: fedasr enroll complete {archive.name} --kit KIT")


def provision_kits(project_file: ProjectFile, directory: FederationOption) -> None:
    """Create a startup kit for each new participant of a project.

    A kit has the key, certificates and configuration of one server, site or admin. The first call also
    creates the certificate authority (CA). `fedasr example project.yml` writes a project file to edit.
    """
    from fl_app.kit.keys import compute_fingerprint

    project = _load_project(project_file)
    with _open_issuer(directory, project, create=True) as issuer:
        archives = issuer.provision(project)
        print("\n".join(f"Wrote {archive}" for archive in archives) or "No new kit to make.")
        if archives:
            print(
                f"Each archive holds a private key: send it to its owner only.\n"
                f"The same kits are unpacked in {directory / 'kits'}.\n"
                f"Keep {directory / 'ca'} offline and away from the server.\n"
                f"Root: {compute_fingerprint(issuer.authority.root_certificate.public_key())}"
            )
        for note in issuer.describe_discrepancies(project):
            print(f"Note: {note}")


def request_enrolment(name: NameArgument, kit_directory: KitOption) -> None:
    """Participant: create a private key and a signing request."""
    from fl_app.provisioning.enrolment import write_request

    request_path, fingerprint = write_request(name, kit_directory)
    print(f"Send {request_path}, and nothing else, to whoever provisions the kits.\nKey: {fingerprint}")


def approve_enrolment(
    project_file: ProjectFile,
    request_path: Annotated[Path, declare_argument("REQUEST", "The request.csr from `enroll request`.")],
    directory: FederationOption,
    replace_key: Annotated[bool, declare_option("--replace-key", "Revoke the previous key.")] = False,
) -> None:
    """CA holder: sign a request, and write a kit without a key."""
    from fl_app.kit.keys import compute_fingerprint

    project = _load_project(project_file)
    with _open_issuer(directory, project) as issuer:
        archive, fingerprint = issuer.approve(project, request_path, replace_key=replace_key)
        _print_archive(archive)
        root_key = issuer.authority.root_certificate.public_key()
        print(f"Key: {fingerprint}\nRoot: {compute_fingerprint(root_key)}")


@handle_sigterm()
def complete_enrolment(
    archive: Annotated[Path, declare_argument("ARCHIVE", "Output of `enroll approve` or `enroll renew`.")],
    kit_directory: KitOption,
) -> None:
    """Participant: install an approved or renewed kit."""
    from fl_app.kit.keys import compute_fingerprint
    from fl_app.provisioning.enrolment import install_archive

    kit = install_archive(archive, kit_directory)
    print(f"{kit_directory} is the kit of {kit.name}, valid until {kit.certificate.not_valid_after_utc:%F}.")
    print(f"Root: {compute_fingerprint(kit.root_certificate.public_key())}")
    if kit.kind != "admin":
        print(f"Restart the {kit.kind} if it is running. Next: fedasr {kit.kind} check {kit_directory}")


def renew_certificate(project_file: ProjectFile, name: NameArgument, directory: FederationOption) -> None:
    """CA holder: issue a new certificate for the same key."""
    project = _load_project(project_file)
    with _open_issuer(directory, project) as issuer:
        _print_archive(issuer.renew(project, name))


def revoke_participant(name: NameArgument, directory: FederationOption) -> None:
    """CA holder: revoke the membership of a site or an admin."""
    with _open_issuer(directory, None) as issuer:
        issuer.revoke(name)
        print(f"The membership of {name} is revoked.")
