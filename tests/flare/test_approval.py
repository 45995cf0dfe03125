"""A job that needs approval, with real processes."""

import json
import subprocess

import pytest

from fl_app.flare.server.run_supervisor import MAX_APPROVAL_BACKOFF_S
from fl_app.provisioning.local_federation import ENGINEER
from tests.federation.harness import make_tiny_job
from tests.flare.live import BIN_DIRECTORY, LiveFederation, run_fedasr, wait_until

APPROVED, REJECTED = (make_tiny_job({"layers": 0}, name=name, rounds=1) for name in ("approved", "rejected"))


@pytest.fixture
def live(tmp_path, headless, corpora):
    with LiveFederation(tmp_path, headless, corpora[:3]) as federation:
        with federation.kits["b"].settings_file.open("a") as file:
            file.write("require_approval: true\n")
        federation.start()
        yield federation


def test_a_run_awaiting_approval_yields_to_another_job_and_resumes_once_approved(live, tmp_path):
    engineer, site = live.kits[ENGINEER].directory, live.kits["b"].directory
    command = [
        BIN_DIRECTORY / "fedasr",
        "run",
        live.write_job_file(APPROVED),
        "--kit",
        engineer,
        "--out",
        tmp_path / "out",
    ]
    with (tmp_path / "run.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as run:
        try:
            wait_until(lambda: "approval by the sysadmin of b " in (tmp_path / "run.log").read_text())
            assert "approval by the sysadmin of b " in run_fedasr("status", "--kit", engineer).stdout
            summary = json.loads(run_fedasr("status", "approved", "--kit", engineer, "--json").stdout)
            assert summary["awaiting_approval"] == ["b"]
            listing = run_fedasr("site", "jobs", site).stdout
            for expected in (
                f"{APPROVED.run_id} awaits",
                f"by {ENGINEER}",
                "training.layers: 0",
                "What will leave",
            ):
                assert expected in listing

            live.submit_job(REJECTED)
            wait_until(lambda: REJECTED.run_id in run_fedasr("site", "jobs", site).stdout)
            assert run_fedasr("site", "reject", site, REJECTED.hash).returncode == 0
            assert run_fedasr("site", "approve", site, "unknown").returncode == 2
            assert run_fedasr("site", "approve", site, "approved").returncode == 0
            assert (
                "b cannot take part: its sysadmin rejected" in live.wait_for_state(REJECTED, "failed").cause
            )
            assert run.wait(MAX_APPROVAL_BACKOFF_S) == 0, (tmp_path / "run.log").read_text()
        finally:
            run.kill()
    states = [job["state"] for job in json.loads(run_fedasr("site", "jobs", site, "--json").stdout)]
    assert states == ["approved", "rejected"]
