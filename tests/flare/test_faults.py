"""Faults in real processes. `make test` runs the three most likely, `make test-faults` the rest."""

import json
import signal
import subprocess
from contextlib import ExitStack

import pytest

from fl_app.provisioning.certificate_authority import CertificateAuthority
from fl_app.provisioning.local_federation import ENGINEER, SERVER, SYSADMIN
from tests.federation.harness import Federation, make_tiny_job
from tests.flare.live import LiveFederation, run_fedasr, wait_until
from tests.flare.throttled_relay import start_throttled_relay
from tests.tiny import write_headless_model

slow = pytest.mark.slow
JOB = make_tiny_job(rounds=3, round_deadline_s=20, data={"validation_share": 0.2})
LONG_JOB = JOB.model_copy(update={"rounds": 1000})


@pytest.fixture
def create_federation(tmp_path, headless, corpora):
    with ExitStack() as stack:
        yield lambda site_count, model=headless, **server: stack.enter_context(
            LiveFederation(tmp_path, model, corpora[:site_count], **server)
        )


def list_cohorts(live, job=JOB):
    return [(record.outcome, "".join(record.roster)) for record in live.read_rounds(job)]


def assert_finishes_in_time(live):
    live.wait_for_state(JOB, "finished")
    assert all(record.duration_s <= record.deadline_s + 30 for record in live.read_rounds(JOB))


def test_a_killed_site_is_excluded_and_rejoins_after_its_restart(create_federation):
    live = create_federation(4)
    live.inject_fault("d", "kill", "train", 2)
    live.start()
    live.submit_job(LONG_JOB)
    wait_until(lambda: len(live.read_rounds(LONG_JOB)) >= 3)
    assert list_cohorts(live, LONG_JOB)[:2] == [("kept", "abcd"), ("kept", "abc")]
    assert live.read_rounds(LONG_JOB)[1].duration_s <= 20 + 30

    live.kill("d")
    live.start("d")
    wait_until(lambda: live.get_log_file(SERVER).read_text().count("d has connected") == 2)
    reconnect_round = len(live.read_rounds(LONG_JOB))
    wait_until(lambda: len(live.read_rounds(LONG_JOB)) >= reconnect_round + 3)
    assert list_cohorts(live, LONG_JOB)[reconnect_round + 1] == ("kept", "abcd")

    kit = live.kits[ENGINEER].directory
    status = json.loads(run_fedasr("status", "tiny", "--kit", kit, "--json").stdout)
    assert (status["state"], status["roster"], len(status["links"])) == ("running", list("abcd"), 2)
    assert status["seconds_left"] > 0 and status["wer"].keys() == set("abcd")
    assert "Undefined command" in live.run_console(ENGINEER, f"show_errors {status['links'][-1]} server")

    queued_job = make_tiny_job(name="waiting")
    live.submit_job(queued_job)
    assert f"{queued_job.run_id}  queued" in run_fedasr("status", "--kit", kit).stdout
    stopped = run_fedasr("stop", "wait", "--kit", live.kits[SYSADMIN].directory, "--json")
    assert json.loads(stopped.stdout)["state"] == "stopped"
    assert run_fedasr("status", "--kit", kit).stdout == f"{LONG_JOB.run_id}  running\n"

    live.submit_job(LONG_JOB)  # A duplicate in the queue must stop too.
    assert json.loads(run_fedasr("stop", "tiny", "--kit", kit, "--json").stdout)["state"] == "stopped"


def test_a_killed_server_resumes_by_itself_and_ends_on_the_same_weights(
    create_federation, tmp_path, headless, corpora
):
    live = create_federation(3)
    live.start()
    live.submit_job(JOB)
    live.inject_fault(
        "a",
        "kill",
        "train",
        2,
        pids=[
            process.pid
            for process in wait_until(lambda: live.list_processes(SERVER)[1:] and live.list_processes(SERVER))
        ],
    )
    wait_until(lambda: not live.list_processes(SERVER))
    assert list_cohorts(live) == [("kept", "abc")]
    live.kill(SERVER)
    live.start(SERVER)
    live.wait_for_state(JOB, "finished")
    uninterrupted = Federation(tmp_path / "uninterrupted", headless, corpora[:3]).run(JOB)
    assert [record.weights_hash for record in live.read_rounds(JOB)] == [
        record.weights_hash for record in uninterrupted.rounds
    ]


def test_a_run_continues_without_a_site_that_never_connects(create_federation):
    live = create_federation(4)
    live.start(SERVER, "a", "b", "d")
    live.submit_job(JOB)
    assert_finishes_in_time(live)
    assert list_cohorts(live) == [("kept", "abd")] * 3
    assert live.read_report(JOB).nodes["c"].reasons["federated"] == "it is not connected"


@slow
@pytest.mark.parametrize(
    ("action", "kind", "expected"),
    [
        ("kill", "upload", [("kept", "abc"), ("kept", "abc")]),
        ("kill", "unlock", [("spent", "abcd"), ("kept", "abc"), ("kept", "abc")]),
        ("nan", "train", [("kept", "abc"), ("kept", "abcd")]),
        ("truncate", "upload", [("kept", "abc"), ("kept", "abcd")]),
        ("diverge", "train", [("kept", "abc"), ("kept", "abcd")]),
    ],
)
def test_a_fault_at_one_site_loses_no_committed_round(create_federation, action, kind, expected):
    live = create_federation(4)
    live.inject_fault("d", action, kind, 2)
    live.start()
    live.submit_job(JOB)
    assert_finishes_in_time(live)
    assert list_cohorts(live) == [("kept", "abcd"), *expected]


@slow
def test_a_suspended_site_is_excluded_and_rejoins_after_sigcont(create_federation):
    live = create_federation(4)
    live.inject_fault("d", "stop", "train", 2)
    live.start()
    live.submit_job(LONG_JOB)
    wait_until(lambda: len(live.read_rounds(LONG_JOB)) >= 3)
    assert (
        list_cohorts(live, LONG_JOB)[1] == ("kept", "abc")
        and live.read_rounds(LONG_JOB)[1].duration_s <= 20 + 30
    )
    # Long enough for NVFlare to declare the site dead, and to drop its tasks.
    wait_until(lambda: "deemed disconnected" in live.get_log_file(SERVER).read_text())
    for process in live.list_processes("d"):
        process.send_signal(signal.SIGCONT)
    wait_until(lambda: ("kept", "abcd") in list_cohorts(live, LONG_JOB)[2:])


@slow
def test_a_killed_job_process_is_replaced(create_federation):
    live = create_federation(4)
    live.inject_fault("b", "kill job", "train", 2)
    live.start()
    live.submit_job(JOB)
    assert_finishes_in_time(live)
    assert list_cohorts(live) == [("kept", "abcd"), ("kept", "acd"), ("kept", "abcd")]


@slow
def test_a_lost_quorum_pauses_the_run_until_the_site_reconnects(create_federation):
    live = create_federation(3)
    live.inject_fault("c", "kill", "train", 2)
    live.start()
    live.submit_job(JOB)
    assert "Round 2 needs 3 sites and has 2. c: it did not answer" in live.wait_for_state(JOB, "paused").cause
    live.kill("c")
    live.start("c")
    assert_finishes_in_time(live)
    assert list_cohorts(live) == [("kept", "abc")] * 3


@slow
def test_abort_job_ends_the_run_and_the_same_job_resumes_it(create_federation):
    live = create_federation(3)
    live.start()
    job_id = live.submit_job(LONG_JOB)
    wait_until(lambda: len(live.read_rounds(LONG_JOB)) >= 2)
    live.run_console(ENGINEER, f"abort_job {job_id}", "y")
    assert live.wait_for_state(LONG_JOB, "stopped").links == [job_id]
    before = live.read_report(LONG_JOB).committed_rounds
    live.submit_job(LONG_JOB)
    wait_until(lambda: len(live.read_report(LONG_JOB).committed_rounds) > len(before))
    assert live.read_report(LONG_JOB).committed_rounds[: len(before)] == before


@slow
def test_a_run_continues_without_a_revoked_site(create_federation, monkeypatch):
    authority = CertificateAuthority.create("fedasr")
    monkeypatch.setattr(CertificateAuthority, "create", lambda _: authority)
    live = create_federation(4)
    live.start()
    live.submit_job(LONG_JOB)
    wait_until(lambda: len(live.read_rounds(LONG_JOB)) >= 2)
    authority.revoke("d")
    for name, text in authority.sign_lists().items():
        (live.kits[SERVER].startup / name).write_text(text)
    # Once the run has the new membership list, the site is not even counted as absent.
    wait_until(
        lambda: any(
            "d" not in record.roster | record.absent for record in live.read_report(LONG_JOB).committed_rounds
        )
    )
    assert list_cohorts(live, LONG_JOB)[0] == ("kept", "abcd")


@slow
def test_a_full_disk_at_the_server_pauses_with_the_cause(create_federation):
    live = create_federation(3)
    disk = live.get_run_directory(JOB).parent
    disk.mkdir(parents=True)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        live.inject_fault("a", "fill disk", "apply", 2, file=str(disk / ".ballast"))
        live.start()
        live.submit_job(JOB)
        assert "No space left" in live.wait_for_state(JOB, "paused").cause
        assert list_cohorts(live) == [("kept", "abc"), ("spent", "abc")]
        live.kill(SERVER)
        (disk / ".ballast").unlink()
        live.start(SERVER)
        assert_finishes_in_time(live)
        assert [record.round for record in live.read_report(JOB).committed_rounds] == [1, 3, 4]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@slow
def test_a_round_completes_over_a_slow_network(create_federation, tmp_path):
    """Each upload takes longer than `silence_s`."""
    model = write_headless_model(tmp_path / "large", hidden_size=1024, intermediate_size=4096)
    live = create_federation(3, model, silence_s=15)
    port = live.kits[SERVER].nvflare_config["servers"][0]["admin_port"]
    job = make_tiny_job({"learning_rate": 1e-5}, rounds=1)
    with start_throttled_relay(port, bytes_per_s=2e6, delay_s=0.1) as (relay_port, byte_counts):
        (live.kits["a"].directory / "port_map.json").write_text(json.dumps({port: relay_port}))
        live.start()
        live.submit_job(job)
        live.wait_for_state(job, "finished")
    assert list_cohorts(live, job) == [("kept", "abc")] and live.read_rounds(job)[0].scores.keys() == set(
        "abc"
    )
    # 46 million weights, sent once in each direction.
    assert all(45e6 < byte_count < 50e6 for byte_count in byte_counts)
