"""An engineer's workflow and each role's restrictions, in one running federation."""

import json
import re
import socket
import ssl

import pytest
from transformers import pipeline

from fl_app.cli.main import main
from fl_app.common.files import try_lock
from fl_app.federation.host.run_store import BUSY_LOCK_NAME
from fl_app.flare.job_definition import write_job_directory
from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.hashing import hash_checkpoint
from fl_app.provisioning.local_federation import AUDITOR, ENGINEER, HOST, SERVER, SYSADMIN
from tests.federation.harness import make_tiny_job
from tests.flare.live import run_fedasr, start_federation, wait_until
from tests.tiny import synthesize_speech

FIRST_JOB = make_tiny_job(name="first")


@pytest.fixture(scope="module")
def live(tmp_path_factory, headless, corpora):
    with start_federation(tmp_path_factory.mktemp("live"), headless, corpora[:3], corpora[4]) as federation:
        yield federation


@pytest.fixture(scope="module")
def job_id(live):
    """The first job, built by the command and submitted at NVFlare's console."""
    assert (
        run_fedasr(
            "job", "build", live.write_job_file(FIRST_JOB), "--out", live.directory / "built"
        ).returncode
        == 0
    )
    job_id = re.search(
        r"Submitted job: (\S+)", live.run_console(ENGINEER, f"submit_job {live.directory / 'built'}")
    )[1]
    live.wait_for_state(FIRST_JOB, "finished")
    with live.open_session() as admin:
        wait_until(lambda: admin.get_job_meta(job_id)["status"] == "FINISHED:COMPLETED")
    return job_id


def test_the_console_downloads_the_model_that_each_site_exports(live, job_id, tmp_path):
    live.run_console(ENGINEER, f"download_job {job_id}")
    results = live.kits[ENGINEER].directory / "transfer" / job_id / "workspace"
    report = json.loads((results / "report.json").read_text())
    assert {name: node["role"] for name, node in report["nodes"].items()} == dict.fromkeys("abc", "site") | {
        "dummy": "dummy"
    }
    assert [set(record["roster"]) for record in report["rounds"]] == [set("abc")] * 2

    assert (
        run_fedasr(
            "site", "export", live.kits["b"].directory, "first", "--out", tmp_path / "model"
        ).returncode
        == 0
    )
    assert hash_checkpoint(read_checkpoint(tmp_path / "model")) == hash_checkpoint(
        read_checkpoint(results / "model")
    )
    assert "text" in pipeline("automatic-speech-recognition", str(tmp_path / "model"), device="cpu")(
        synthesize_speech("bad")
    )
    repeated = run_fedasr("site", "export", live.kits["b"].directory, "first", "--out", tmp_path / "model")
    assert repeated.returncode == 2 and "already holds something" in repeated.stderr


def test_a_run_starts_from_an_earlier_runs_model(live, job_id, tmp_path):
    job = make_tiny_job(name="second", model="run:first", rounds=1)
    result = run_fedasr(
        "run", live.write_job_file(job), "--kit", live.kits[ENGINEER].directory, "--out", tmp_path / "out"
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("WER %") and "round 1 kept: 3 sites" in result.stderr
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    expected = live.read_report(FIRST_JOB).nodes["a"].models["federated"].validation_loss_sum
    assert report["nodes"]["a"]["models"]["initial"]["validation_loss_sum"] == pytest.approx(expected)
    verified = run_fedasr("verify", tmp_path / "out", "--ca", live.kits[ENGINEER].startup / "rootCA.pem")
    assert verified.returncode == 0 and "report.html" in verified.stdout and "Not" not in verified.stdout


def test_a_site_recomputes_its_signed_score_and_lists_its_errors(live, job_id, tmp_path, capsys):
    def run_site_command(command, *options):
        return main(["site", command, str(live.kits["b"].directory), "first", *map(str, options)]), "".join(
            capsys.readouterr()
        )

    status, text = run_site_command("rescore")
    assert status == 0 and "equals the signed score" in text
    assert run_site_command("rescore", "--model", "initial")[0] == 0
    assert run_site_command("rescore", "--model", "pooled")[0] == 2
    status, text = run_site_command("errors", "--top", 2)
    assert status == 0 and text.count("said: ") == 2 and "test/101-" in text and "said -> heard" in text

    report = live.read_report(FIRST_JOB)
    report.nodes["b"].models["federated"].deletions += 1
    report.write(tmp_path)
    status, text = run_site_command("rescore", "--report", tmp_path)
    assert status == 1 and "does not bear this node's signature" in text

    settings = live.kits["b"].local / "site.yaml"
    before = settings.read_text()
    settings.write_text(before.replace("corpus-1", "corpus-2"))
    status, text = run_site_command("rescore")
    settings.write_text(before)
    assert status == 1 and "differs from the signed score" in text.splitlines()[-1] and "test set." in text


def test_a_rejected_job_fails_and_names_the_rule(live, job_id, tmp_path):
    job = make_tiny_job({"epochs": 21}, name="long")
    result = run_fedasr(
        "run", live.write_job_file(job), "--kit", live.kits[ENGINEER].directory, "--out", tmp_path / "out"
    )
    assert result.returncode == 1
    assert "a cannot take part: the rule `max_epochs` in its site.yaml refuses this." in result.stderr


def test_an_auditor_gets_the_report_and_no_model(live, job_id, tmp_path):
    kit = live.kits[AUDITOR].directory
    assert f"{FIRST_JOB.run_id}  finished" in run_fedasr("status", "--kit", kit).stdout
    summary = json.loads(
        run_fedasr(
            "status", FIRST_JOB.run_id[:-8], "--kit", kit, "--json", "--out", tmp_path / "bundle"
        ).stdout
    )
    assert (summary["state"], summary["round"], summary["roster"]) == ("finished", 2, ["a", "b", "c"])
    assert {file.suffix for file in (tmp_path / "bundle").iterdir()} == {".json", ".html", ".csv"}
    verified = run_fedasr("verify", tmp_path / "bundle", "--ca", kit / "startup" / "rootCA.pem")
    assert verified.returncode == 0 and "countersigned by a, b, c, dummy" in verified.stdout
    rejected = run_fedasr("run", live.write_job_file(FIRST_JOB), "--kit", kit, "--out", tmp_path / "out")
    assert rejected.returncode == 2 and "does not allow this" in rejected.stderr


@pytest.mark.parametrize("admin", [AUDITOR, SYSADMIN, ENGINEER])
def test_each_role_is_denied_its_forbidden_commands(live, job_id, admin):
    forbidden = [
        "ls server",
        "cat a local/resources.json",
        f"get_job_log {job_id}",
    ]
    forbidden += [
        "sys_info client",
        "report_env a",
        "configure_site_log client a DEBUG",
        f"clone_job {job_id}",
    ]
    if admin != ENGINEER:
        forbidden += [f"submit_job {live.directory / 'built'}", f"download_job {job_id}"]
        forbidden += [f"abort_job {job_id}\ny", f"delete_job {job_id}\n{admin}"]
    if admin == AUDITOR:
        forbidden += ["stop_run first"]
    _, allowed, *responses = live.run_console(admin, "list_runs", *forbidden).split("> ")
    assert FIRST_JOB.run_id in allowed and "milestones" not in allowed
    for command, response in zip(forbidden, responses, strict=False):
        # The server does not register a command that no role has.
        assert re.search("not authorized|undefined command", response, re.IGNORECASE), (command, response)
    assert len(responses) > len(forbidden)


def test_the_server_requires_a_client_certificate(live):
    def read_response_start(with_certificate):
        context = ssl.create_default_context(cafile=live.kits["a"].startup / "rootCA.pem")
        if with_certificate:
            context.load_cert_chain(live.kits["a"].certificate_file, live.kits["a"].key_file)
        port = live.kits[SERVER].nvflare_config["servers"][0]["admin_port"]
        try:
            with context.wrap_socket(
                socket.create_connection((HOST, port), 30), server_hostname=HOST
            ) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return connection.recv(4)
        except ssl.SSLError, ConnectionError:
            return b""

    assert (read_response_start(True), read_response_start(False)) == (b"HTTP", b"")


def test_purge_deletes_a_runs_files_except_its_model(live, job_id, corpora, tmp_path):
    kit = live.kits["c"].directory
    wait_until(lambda: try_lock(kit / "state" / BUSY_LOCK_NAME))  # The job's process has ended.
    corpus_files = sorted(corpora[2].rglob("*"))
    assert list(kit.glob("state/cache/*/*/*/*")) and (kit / job_id).exists()
    assert run_fedasr("site", "errors", kit, "first").returncode == 0
    assert run_fedasr("site", "purge", kit, "first").returncode == 0
    assert not list(live.get_run_directory(FIRST_JOB, "c").rglob("heard*"))
    assert not list(kit.glob("state/cache/*/*/*/*")) and not (kit / job_id).exists()
    assert sorted(corpora[2].rglob("*")) == corpus_files
    assert run_fedasr("site", "export", kit, "first", "--out", tmp_path / "model").returncode == 0


def test_a_job_directory_with_an_edited_name_runs_once(live, job_id, tmp_path):
    job = make_tiny_job(name="renamed", rounds=1)
    write_job_directory(job, tmp_path / "built")
    meta = tmp_path / "built" / "meta.json"
    meta.write_text(meta.read_text().replace(job.run_id, "edited"))
    live.run_console(ENGINEER, f"submit_job {tmp_path / 'built'}")
    assert len(live.wait_for_state(job, "finished").links) == 1
    assert f"Run {job.run_id} continues as" not in live.get_log_file(SERVER).read_text()
