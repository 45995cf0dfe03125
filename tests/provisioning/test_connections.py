"""What real hosts trust and reveal, with kits that contain the signed policy files of release 0.1.0."""

import json
import re
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from nvflare.fuel.f3.drivers import net_utils
from nvflare.fuel.f3.drivers.driver_params import DriverParams
from nvflare.fuel.f3.message import Message

from fl_app.common.files import get_package_data_path
from fl_app.flare.patches.connections import DIAGNOSTICS_CHANNEL, restrict_connections
from fl_app.kit import manifest
from fl_app.preflight.kit_checks import run_checks
from fl_app.provisioning import kit_builder
from fl_app.provisioning.local_federation import AUDITOR, ENGINEER, SERVER, provision_local_kits
from tests.flare.live import LiveFederation

RELEASED_KITS = Path(__file__).parents[1] / "released/1/kits"
RELEASED_POLICIES = {
    "server": RELEASED_KITS / "server.example.org/local",
    "client": RELEASED_KITS / "site-1/local",
}
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@pytest.fixture(scope="module")
def live(tmp_path_factory, headless, corpora):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            kit_builder,
            "get_package_data_path",
            lambda name: RELEASED_POLICIES.get(name) or get_package_data_path(name),
        )
        patch.setattr(manifest, "version", {"fedasr": "0.1.0", "nvflare": manifest.version("nvflare")}.get)
        federation = LiveFederation(tmp_path_factory.mktemp("live"), headless, corpora[:1])
    with federation:
        federation.start()
        federation.wait_for_nodes()
        yield federation


@pytest.fixture(scope="module")
def foreign_kits(tmp_path_factory):
    return provision_local_kits(tmp_path_factory.mktemp("foreign"), {"a": {}}, {})


def test_kits_of_an_earlier_release_start_and_pass_the_check(live):
    for name in (SERVER, ENGINEER):
        assert [result for result in run_checks(live.kits[name]) if result.level == "FAIL"] == []


@pytest.mark.parametrize("is_server", [False, True])
def test_a_tls_context_trusts_only_the_root(live, foreign_kits, monkeypatch, is_server):
    monkeypatch.setenv("SSL_CERT_FILE", str(foreign_kits[SERVER].startup / "rootCA.pem"))
    kit = live.kits[SERVER]
    restrict_connections()
    parameters = {
        DriverParams.SCHEME.value: "https",
        DriverParams.CA_CERT.value: kit.startup / "rootCA.pem",
        DriverParams.SERVER_CERT.value: kit.certificate_file,
        DriverParams.SERVER_KEY.value: kit.key_file,
    }
    context = net_utils.get_ssl_context(parameters, is_server)
    root = ssl.PEM_cert_to_DER_cert((kit.startup / "rootCA.pem").read_text())
    assert context.get_ca_certs(binary_form=True) == [root]
    assert context.verify_mode == ssl.CERT_REQUIRED
    assert context.verify_flags == ssl.create_default_context().verify_flags


@pytest.mark.parametrize("client", ["site", "console"])
def test_a_client_rejects_a_server_that_a_system_ca_certified(live, foreign_kits, monkeypatch, client):
    impostor = live.kits[SERVER]
    monkeypatch.setenv("SSL_CERT_FILE", str(impostor.startup / "rootCA.pem"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(impostor.certificate_file, impostor.key_file)
    arguments = {
        "site": ["site", "start", foreign_kits["a"].directory],
        "console": ["admin", "console", foreign_kits[ENGINEER].directory],
    }[client]
    with (
        socket.create_server(foreign_kits[SERVER].server_address) as listener,
        subprocess.Popen([Path(sys.executable).with_name("fedasr"), *arguments]) as process,
    ):
        try:
            listener.settimeout(120)
            # asyncio may close the connection without sending the `unknown_ca` alert.
            with listener.accept()[0] as connection, pytest.raises((ssl.SSLError, ConnectionError)):
                context.wrap_socket(connection, server_side=True)
        finally:
            process.terminate()


def test_the_console_offers_only_granted_commands_and_shows_no_token(live):
    unauthorized = [
        "list_sessions",
        "cells",
        "conns server",
        "process_info server",
        "show_config_vars server",
    ]
    output = live.run_console(AUDITOR, "?", "check_status server", "check_status all", *unauthorized)
    _, help_text, server_status, _, *replies, _ = output.split("\n> ")
    permissions = json.loads((live.kits[SERVER].local / "authorization.json").read_text())["permissions"]
    granted = {command for rights in permissions.values() for command in rights}
    listed = set(re.findall(r"^\| (?:\w+ +\| )?([a-z_]+) +\|", help_text, re.MULTILINE))
    assert granted <= listed <= granted | {"bye", "help", "info", "lpwd", "timeout"}, help_text
    assert re.search(r"^\| a +\|", server_status, re.MULTILINE)
    assert not re.search(f"{UUID}|TOKEN", output)
    assert ["Undefined command" in reply for reply in replies] == [True] * len(unauthorized)


def test_the_server_rejects_commands_and_diagnostics_that_bypass_the_console(live):
    with live.open_session(AUDITOR) as admin, admin._connect() as session:
        assert "Unknown command" in str(session.api.server_execute("list_sessions"))
        cell = session.api.cell.core_cell
        assert cell.send_request(DIAGNOSTICS_CHANNEL, "process_info", "server", Message(), 1).payload is None
