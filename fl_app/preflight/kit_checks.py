"""Read-only checks of a kit, its connection and its settings."""

import re
import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import timedelta

from fl_app.errors import RunError, UserError
from fl_app.federation.host.config import SiteSettings
from fl_app.kit import certificate_checks, connectivity
from fl_app.kit.admin_list import read_admin_list
from fl_app.kit.keys import compute_fingerprint
from fl_app.kit.manifest import get_installed_versions, verify_manifest
from fl_app.kit.startup_kit import Kit
from fl_app.preflight.check_result import CheckMessages, CheckResult, collect_results
from fl_app.preflight.resource_checks import check_resources

EXPIRY_MARGIN = timedelta(days=30)


def run_checks(kit: Kit) -> Iterator[CheckResult]:
    """Yield the results of all checks that apply to `kit`, skipping those whose prerequisite failed."""
    yield from (results := collect_results("kit", _check_manifest(kit)))
    if results[0].level == "FAIL":
        # Nothing in an altered kit is trusted, in particular not the address to connect to.
        yield CheckResult("note", "kit", "Restore it to check the key, certificate and connection.")
    else:
        yield from collect_results("version", _check_versions(kit))
        yield from (results := collect_results("key", _check_key(kit)))
        yield from collect_results("certificate", _check_certificate(kit))
        if results[0].level == "ok":
            check = _check_port if kit.kind == "server" else _check_connection
            yield from (results := collect_results("connection", check(kit)))
            if kit.kind == "admin" and results[0].level == "ok":
                yield from collect_results("nodes", _check_nodes(kit))
    if kit.kind != "admin":
        yield from (results := collect_results("settings", _check_settings(kit)))
        if results[0].level == "ok":
            yield from check_resources(kit.load_settings(), kit.settings_file)


def _check_manifest(kit: Kit) -> CheckMessages:
    verify_manifest(kit)
    serial, root = kit.read_membership().roll.serial, compute_fingerprint(kit.root_certificate.public_key())
    yield "ok", f"{kit.name}, unaltered; roll.json serial {serial}; root {root}"
    if kit.kind == "server" and (admin_serial := read_admin_list(kit).serial) != serial:
        yield (
            "FAIL",
            f"roll.json has serial {serial} and admins.json {admin_serial}. Copy the latest of both.",
        )


def _check_versions(kit: Kit) -> CheckMessages:
    kit_versions = verify_manifest(kit).versions
    for package, actual in get_installed_versions().items():
        if (expected := kit_versions.get(package, "")) == actual:
            yield "ok", f"{package} {actual}"
        elif package == "fedasr" and _parse_release(expected) <= _parse_release(actual):
            yield "ok", f"{package} {actual}, which supports this kit from {expected}"
        else:
            advice = "Install that version, or have the kit renewed with the new one."
            yield "FAIL", f"The kit was made with {package} {expected}, but {actual} is installed. {advice}"


def _parse_release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _check_key(kit: Kit) -> CheckMessages:
    certificate_checks.require_matching_key(kit)
    yield "ok", compute_fingerprint(kit.certificate.public_key())
    if (mode := kit.key_file.stat().st_mode & 0o777) & 0o077:
        command = f"chmod 600 {shlex.quote(str(kit.key_file))}"
        yield "FAIL", f"Other users have access to the key (mode {mode:04o}). Run: {command}"


def _check_certificate(kit: Kit) -> CheckMessages:
    certificate_checks.require_valid_certificates(kit, EXPIRY_MARGIN)
    yield "ok", f"valid until {kit.certificate.not_valid_after_utc:%F}"


def _check_connection(kit: Kit) -> CheckMessages:
    (host, port), certificate = kit.server_address, connectivity.require_server_access(kit)
    yield "ok", f"{host}:{port} responds, and each side accepts the other's certificate"
    try:
        label, advice = "The server's certificate", "Tell its sysadmin."
        certificate_checks.require_validity_period(certificate, label, advice, EXPIRY_MARGIN)
    except UserError as error:
        yield "note", str(error)


def _check_nodes(kit: Kit) -> CheckMessages:
    from fl_app.flare.admin.session import AdminSession  # The check of a host does not load NVFlare.

    try:
        with closing(AdminSession(kit)) as admin:
            connected = admin.list_connected_nodes()
    except RunError as error:
        raise UserError(str(error)) from error
    yield "ok", f"connected to the server: {', '.join(sorted(connected)) or 'none'}"
    if missing := [name for name in kit.read_membership().roll.members if name not in connected]:
        yield "note", f"Listed in this kit's roll.json, but not connected: {', '.join(missing)}."


def _check_port(kit: Kit) -> CheckMessages:
    host, port = kit.server_address
    is_loopback, names = (
        connectivity.is_loopback(host),
        ", ".join(connectivity.get_host_names(kit.certificate)),
    )
    try:
        connectivity.require_free_port(kit)
        yield "ok", f"port {port} is free; sites may connect to {names}"
    except UserError as port_error:
        try:
            handshake = connectivity.perform_handshake(kit, host if is_loopback else "127.0.0.1", port)
        except UserError:
            raise port_error from None
        if handshake.certificate != kit.certificate:
            raise UserError("The running server uses an earlier certificate. Restart it.") from None
        yield "ok", f"the server is running on port {port}; sites may connect to {names}"
    if is_loopback:
        advice = "Add the server's host name to `host_names` in project.yml, and have the kits renewed."
        yield "note", f"The certificate lists only loopback names, so no other host can connect. {advice}"


def _check_settings(kit: Kit) -> CheckMessages:
    settings, file, member = kit.load_settings(), kit.settings_file, None
    yield "ok", str(file)
    if not isinstance(settings, SiteSettings):
        return
    with suppress(UserError, OSError, ValueError):  # `_check_manifest` reports a damaged kit.
        member = kit.read_membership().roll.members.get(kit.name)
    if member and member.role != settings.role:
        raise UserError(f"{file}: `role` is {settings.role}, but roll.json has {member.role}. Use that.")
    if settings.role == "pooled" and not settings.allow_model_release:
        raise UserError(
            f"{file}: the pooled model must be sent to the other nodes for scoring, so every pooled job is "
            "rejected. If the owners of the corpora agree, set `allow_model_release: true`."
        )
