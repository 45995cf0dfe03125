"""A federation of real NVFlare processes over mTLS, and helpers that run commands against it."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml

from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.flare.admin.session import AdminSession
from fl_app.provisioning.local_federation import ENGINEER, SERVER, LocalFederation, provision_local_kits
from tests.federation.harness import SMALL_CORPUS_POLICY, pin_site_secret

BIN_DIRECTORY = Path(sys.executable).parent


def run_fedasr(*arguments):
    return subprocess.run(
        [BIN_DIRECTORY / "fedasr", *map(str, arguments)], capture_output=True, text=True, timeout=600
    )


def wait_until(condition, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was not met before the timeout"
        time.sleep(0.1)
    return result


class LiveFederation(LocalFederation):
    def __init__(self, directory, model, sites, dummy=None, **server):
        self.directory = directory
        common = {"models": [{"name": "tiny", "folder": str(model)}]}
        nodes = {chr(ord("a") + index): {"corpora": [str(corpus)]} for index, corpus in enumerate(sites)}
        if dummy:
            nodes["dummy"] = {"role": "dummy", "corpora": [str(dummy)]}
        nodes = {
            name: common | node | SMALL_CORPUS_POLICY | {"threads": 1, "max_rounds": 1000}
            for name, node in nodes.items()
        }
        super().__init__(provision_local_kits(directory / "kits", nodes, common | server))
        for name in nodes:
            pin_site_secret(self.kits[name].directory / "state", name)

    def start(self, *names):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(Path(__file__).with_name("fault_injection")), prepend=os.pathsep)
            super().start(*names)

    def open_session(self, name=ENGINEER):
        return closing(AdminSession(self.kits[name]))

    def wait_for_nodes(self):
        with self.open_session() as admin:
            wait_until(lambda: admin.list_connected_nodes() >= self.processes.keys() - {SERVER})

    def submit_job(self, job):
        self.wait_for_nodes()
        with self.open_session() as admin:
            return admin.submit_job(job)

    def inject_fault(self, site, action, kind, round, **details):
        fault = {"action": action, "kind": kind, "round": round} | details
        (self.kits[site].directory / "fault.json").write_text(json.dumps(fault))

    def write_job_file(self, job):
        file = self.directory / f"{job.run_id}.yaml"
        file.write_text(yaml.safe_dump(job.model_dump(mode="json", exclude_defaults=True)))
        return file

    def get_run_directory(self, job, host=SERVER):
        return self.kits[host].directory / "state" / "runs" / job.run_id

    def read_report(self, job):
        return Report.read(self.get_run_directory(job))

    def read_rounds(self, job):
        return report.rounds if (report := self.read_report(job)) else []

    def wait_for_state(self, job, *states):
        def get_matching_status():
            status = RunStatus.read(self.get_run_directory(job))
            assert not status or status.is_active or status.state in states, status
            return status if status and status.state in states else None

        return wait_until(get_matching_status)

    def run_console(self, admin, *commands):
        """Send `commands` to NVFlare's console, started by the kit's script, and return its output."""
        script_input = "\n".join([admin, *commands, "bye"]) + "\n"
        environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
        script = self.kits[admin].startup / "fl_admin.sh"
        result = subprocess.run(
            ["bash", script], input=script_input, capture_output=True, text=True, env=environment, timeout=300
        )
        return result.stdout + result.stderr


@contextmanager
def start_federation(*arguments, **options):
    with LiveFederation(*arguments, **options) as live:
        live.start()
        live.wait_for_nodes()
        yield live
