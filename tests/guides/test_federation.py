"""The guides of the sysadmin, the engineer and the auditor, run in sequence."""

import json
import shutil
import socket

import pytest
import yaml

from tests.flare.live import wait_until
from tests.guides.shell import UserShell, read_code_blocks
from tests.sample_audio import BASE

SERVER, ENGINEER, AUDITOR = "server.example.org", "engineer@example.org", "auditor@example.org"
SITES = ("site-1", "site-2", "site-3")


def update_yaml(path, **changes):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


@pytest.fixture
def shells(tmp_path):
    """A shell for each participant of a three-site loopback project, with that participant's archive."""
    ca_holder = UserShell(tmp_path / "ca_holder")
    example, provision = read_code_blocks("sysadmin.md", "Make the kits")
    ca_holder.run_script(example)
    participants_by_name = {
        entry["name"]: entry
        for entry in yaml.safe_load((ca_holder.directory / "project.yml").read_text())["participants"]
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        participants_by_name[SERVER] |= {
            "default_host": "127.0.0.1",
            "fed_learn_port": probe.getsockname()[1],
        }
    by_name = {name: UserShell(tmp_path / name) for name in (SERVER, *SITES, ENGINEER, AUDITOR)}
    update_yaml(
        ca_holder.directory / "project.yml", participants=[participants_by_name[name] for name in by_name]
    )
    ca_holder.run_script(provision)
    for name, shell in by_name.items():
        shutil.copy(ca_holder.directory / "federation" / "archives" / f"{name}.tar.gz", shell.directory)
    return by_name | {"ca_holder": ca_holder}


@pytest.fixture
def start_host():
    processes = []

    def start_and_wait(shell, script, expected_text):
        process, log = shell.start_daemon(script)
        processes.append(process)
        wait_until(lambda: expected_text in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    yield start_and_wait
    for process in reversed(processes):
        process.terminate()
        process.wait(60)


def test_the_guides_lead_from_provisioning_to_an_audited_model(shells, start_host, headless):
    models = [{"name": BASE, "folder": str(headless)}]  # As on a host with no internet.
    unpack_script, start_script = read_code_blocks("sysadmin.md", "Start the server")[0].split("\n", 1)
    shells[SERVER].run_script(unpack_script)
    update_yaml(shells[SERVER].directory / SERVER / "local" / "server.yaml", models=models)
    start_host(shells[SERVER], start_script, "Listening on port")
    for name in SITES:
        unpack_script, start_script = (
            block.replace("site-1", name) for block in read_code_blocks("sysadmin.md", "Start a site")
        )
        shells[name].run_script(unpack_script)
        corpus = shells[name].directory / "corpora" / name
        update_yaml(
            shells[name].directory / name / "local" / "site.yaml",
            corpora=[str(corpus)],
            models=models,
            threads=1,
        )
        start_host(shells[name], start_script, "Connected to the server")

    output = shells[ENGINEER].run_script("".join(read_code_blocks("engineer.md")), stdin="list_runs\nbye\n")
    assert "connected to the server: site-1, site-2, site-3" in output
    assert "first-" in output.split("In the admin console")[1]

    auditor, site = shells[AUDITOR], shells["site-1"]
    auditor.run_script(read_code_blocks("auditor.md", "Get the report")[0])
    assert "report.html" in auditor.run_script(read_code_blocks("auditor.md", "Verify the report")[0])
    shutil.copytree(auditor.directory / "report", site.directory / "report")
    assert (
        json.loads(site.run_script(read_code_blocks("auditor.md", "At a site")[0]).splitlines()[-1])["format"]
        == 1
    )

    site.run_script(read_code_blocks("sysadmin.md", "After a run")[0])
    exported, downloaded = site.directory / "model", shells[ENGINEER].directory / "results" / "model"
    assert (exported / "model.safetensors").read_bytes() == (downloaded / "model.safetensors").read_bytes()


def test_the_guide_enrols_renews_and_revokes(shells):
    ca_holder = shells["ca_holder"]
    project = ca_holder.directory / "project.yml"
    new_site = {"name": "site-6", "type": "client", "org": "agency_6", "enroll": True}
    update_yaml(project, participants=[*yaml.safe_load(project.read_text())["participants"], new_site])
    ca_holder.run_script("tar xzf federation/archives/site-1.tar.gz")
    transfer_files = "for file in */request.csr federation/archives/*; do [ ! -e $file ] || cp $file .; done"
    for heading in ("Enrol with a locally generated key", "Renew", "Revoke a site or an admin"):
        for line in read_code_blocks("provisioning.md", heading)[0].splitlines():
            ca_holder.run_script(f"{line}\n{transfer_files}")
    membership = json.loads((ca_holder.directory / "federation" / "roll.json").read_text())["roll"]
    assert set(membership["members"]) == {"site-1", "site-2", "site-6"}
