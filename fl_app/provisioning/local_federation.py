"""The kits and processes of a federation that runs on loopback."""

import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
import yaml

from fl_app.errors import RunError
from fl_app.flare.daemon import kill_processes
from fl_app.kit.startup_kit import Kit
from fl_app.provisioning.certificate_authority import CertificateAuthority
from fl_app.provisioning.kit_builder import build_kits_with_keys
from fl_app.provisioning.project import Participant, Project

HOST = "127.0.0.1"
SERVER = "server"
ENGINEER, SYSADMIN, AUDITOR = (f"{user}@example.org" for user in ("engineer", "sysadmin", "auditor"))
_ADMIN_ROLES = {ENGINEER: "lead", SYSADMIN: "org_admin", AUDITOR: "member"}


def provision_local_kits(
    directory: Path, nodes: Mapping[str, dict[str, Any]], server: dict[str, Any]
) -> dict[str, Kit]:
    """Build kits with the site.yaml contents `nodes` and the server.yaml content `server`. No CA is saved."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    entries: list[dict[str, Any]] = [
        {
            "name": SERVER,
            "type": "server",
            "default_host": HOST,
            "host_names": (HOST,),
            "fed_learn_port": port,
        },
        *({"name": name, "type": "client", "role": settings.get("role")} for name, settings in nodes.items()),
        *({"name": name, "type": "admin", "role": role} for name, role in _ADMIN_ROLES.items()),
    ]
    participants = tuple(Participant(org="local", **entry) for entry in entries)
    project = Project(name="fedasr", participants=participants)
    kits = build_kits_with_keys(project, participants, CertificateAuthority.create(project.name), directory)
    for name, settings in {**nodes, SERVER: server}.items():
        kits[name].settings_file.write_text(yaml.safe_dump(settings, sort_keys=False))
    return kits


class LocalFederation:
    """Runs the hosts of `kits` as child processes. Each also exits by itself if this process is killed."""

    def __init__(self, kits: Mapping[str, Kit]) -> None:
        self.kits = kits
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.processes)

    def start(self, *names: str) -> None:
        """Start the hosts `names`, or all, in order. After the server, wait until it listens."""
        for name in names or [name for name, kit in self.kits.items() if kit.kind != "admin"]:
            kit = self.kits[name]
            with self.get_log_file(name).open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    [sys.executable, "-u", "-m", "fl_app.flare.daemon", kit.kind, kit.directory],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=kit.directory,
                    start_new_session=True,
                )
            if kit.kind == "server":
                self._wait_for_port(kit)

    def get_log_file(self, name: str) -> Path:
        """Return the file that receives the stdout and stderr of the host `name`."""
        return self.kits[name].directory / "output.log"

    def list_processes(self, name: str) -> list[psutil.Process]:
        """Return the parent process of the host `name`, followed by its job processes."""
        with suppress(psutil.NoSuchProcess):
            if self.processes[name].poll() is None:
                parent = psutil.Process(self.processes[name].pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def kill(self, *names: str) -> None:
        """Send SIGKILL to all processes of the hosts `names`."""
        kill_processes([process for name in names for process in self.list_processes(name)])
        for name in names:
            self.processes.pop(name).communicate()

    def require_alive(self) -> None:
        """Raise RunError if a started host has exited."""
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise RunError(f"{name} has stopped. See {self.get_log_file(name)}.")

    def _wait_for_port(self, kit: Kit) -> None:
        for _ in range(600):
            self.require_alive()
            with suppress(OSError), socket.create_connection(kit.server_address, timeout=1):
                return
            time.sleep(0.1)
        raise RunError(f"The server did not start listening. See {self.get_log_file(SERVER)}.")
