import json
import signal
import subprocess

import psutil
import pytest

from tests.flare.live import BIN_DIRECTORY, run_fedasr, wait_until

JOB = """
name: tiny
model: tiny
language: en
rounds: {rounds}
trains: [federated, site, pooled]
training: {{epochs: 1}}
"""


@pytest.fixture
def build_arguments(tmp_path, headless, corpora):
    def build(rounds, site_count=3):
        (tmp_path / "job.yaml").write_text(JOB.format(rounds=rounds))
        site_options = [argument for corpus in corpora[:site_count] for argument in ("--site", corpus)]
        return [
            "demo",
            *site_options,
            "--job",
            tmp_path / "job.yaml",
            "--model-folder",
            headless,
            "--out",
            tmp_path / "my out",
        ]

    return build


def list_demo_processes(directory):
    processes = psutil.process_iter(["cmdline"])
    return [
        process
        for process in processes
        if any(str(directory / "my out" / "kits") in argument for argument in process.info["cmdline"] or ())
    ]


def test_the_demo_trains_scores_and_cleans_up(build_arguments, corpora, tmp_path):
    result = run_fedasr(*build_arguments(rounds=2), "--dummy", corpora[4])
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[0].split() == [
        "WER",
        "%",
        "initial",
        "federated",
        "site-only",
        "pooled",
    ]
    assert "round 2 kept" in result.stderr
    report = json.loads((tmp_path / "my out" / "report.json").read_text())
    assert list(report["nodes"]) == ["corpus-0", "corpus-1", "corpus-2", "corpus-4"]
    for node in report["nodes"].values():
        scored = {model: score for model, score in node["models"].items() if score}
        assert scored.keys() == {"initial", "federated", "pooled"} | (
            {"site"} if node["role"] == "site" else set()
        )
        for score in scored.values():
            assert (
                score["wer"]
                == (score["substitutions"] + score["deletions"] + score["insertions"]) / score["words"]
            )
    assert (tmp_path / "my out" / "model" / "model.safetensors").exists()
    assert not list_demo_processes(tmp_path)
    root = tmp_path / "my out" / "kits" / "server" / "startup" / "rootCA.pem"
    verified = run_fedasr("verify", tmp_path / "my out", "--ca", root)
    assert verified.returncode == 0 and "report.html" in verified.stdout and "Not" not in verified.stdout

    repeated = run_fedasr(*build_arguments(rounds=2))
    assert repeated.returncode == 2 and "already holds something" in repeated.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_demo(build_arguments, tmp_path, signal_number):
    demo = subprocess.Popen(
        [BIN_DIRECTORY / "fedasr", *build_arguments(rounds=100)], stderr=subprocess.PIPE, text=True
    )
    try:
        assert any("caching features" in line for line in demo.stderr)
        wait_until(lambda: len(list_demo_processes(tmp_path)) >= 10)  # Five hosts, each with a job process.
    finally:
        demo.send_signal(signal_number)
    assert "Traceback" not in demo.communicate(timeout=120)[1]
    if signal_number == signal.SIGINT:
        assert demo.returncode == 130 and not list_demo_processes(tmp_path)
    wait_until(lambda: not list_demo_processes(tmp_path), timeout_s=30)


def test_invalid_inputs_are_reported_before_any_process_starts(build_arguments, tmp_path):
    too_few = run_fedasr(*build_arguments(rounds=1, site_count=2))
    assert too_few.returncode == 2 and "needs 3 sites, and 2 were given" in too_few.stderr
    missing = run_fedasr(*build_arguments(rounds=1), "--dummy", tmp_path / "nowhere")
    assert missing.returncode == 2 and "nowhere" in missing.stderr and "Traceback" not in missing.stderr
    assert not (tmp_path / "my out").exists()
