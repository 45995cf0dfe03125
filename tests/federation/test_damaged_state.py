"""Checkpoints, audio and logs that are damaged during a run."""

import errno
import io
import json
import shutil

import pytest
import soundfile

from fl_app.common.files import append_line
from fl_app.errors import RunError
from fl_app.federation.server.transport import RunPaused
from fl_app.report.metrics import ReportMetrics
from fl_app.report.verify import find_report_errors
from tests.federation.harness import ServerCrash, get_root_certificate, make_tiny_job
from tests.tiny import build_tiny_checkpoint, synthesize_speech

JOB = make_tiny_job({"layers": 1}, rounds=4)
DAMAGES = {
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-100]),
    "missing": lambda file: file.unlink(),
}


def crash_before_round(federation, job, schedule_index):
    def inject_fault(name, request, handle_request):
        if request.kind == "train" and request.position == schedule_index:
            raise ServerCrash
        return handle_request(request)

    default_handler, federation.inject_fault = federation.inject_fault, inject_fault
    with pytest.raises(ServerCrash):
        federation.run(job)
    federation.inject_fault = default_handler


def damage_checkpoints(federation, host, damage, *names):
    for name in names:
        DAMAGES[damage](federation.get_store(host, JOB).checkpoint_directory / f"{name}.safetensors")


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    ("rounds", "restart"),
    [([3], "that of round 2"), ([2, 3], "that of round 1"), ([1, 2, 3], "a new optimizer")],
)
def test_a_site_restarts_its_optimizer_from_a_fallback_with_a_warning(federate, damage, rounds, restart):
    federation = federate()
    crash_before_round(federation, JOB, 4)
    damage_checkpoints(federation, "b", damage, *(f"optimizer-{number}" for number in rounds))
    report = federation.run(JOB)
    assert [(record.outcome, len(record.roster)) for record in report.rounds] == [("kept", 3)] * 4
    assert report.warnings == [
        f"The optimizer checkpoint of round 3 at b was missing or damaged, so it restarted from {restart}."
    ]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_server_checkpoint_aborts_only_its_round(federate, damage):
    federation = federate()
    crash_before_round(federation, JOB, 4)
    damage_checkpoints(federation, "server", damage, "weights-3")
    report = federation.run(JOB)
    assert [record.outcome for record in report.rounds] == ["kept", "kept", "spent", "kept", "kept"]
    assert report.warnings == [
        "The server's checkpoint of round 3 was missing or damaged, "
        "so the run went back to the round before it."
    ]
    assert report.is_complete and not list(find_report_errors(report, get_root_certificate()))


def test_a_damaged_finished_model_is_named_and_discards_no_round(federate):
    federation, job = federate(4), make_tiny_job({"layers": 1})
    federation.offline_nodes = {"d"}
    federation.run(job)
    DAMAGES["truncated"](federation.get_store("server", job).find_main_model() / "model.safetensors")
    with pytest.raises(RunError, match="The finished model in the server's state_dir is missing or damaged"):
        federation.run(job)


def test_a_baseline_resumes_from_its_fallback_checkpoint_to_the_same_weights(federate):
    federation, job = federate(1), make_tiny_job({"layers": 1}, rounds=4, trains="site")

    def crash_after_training(name, request, handle_request):
        reply = handle_request(request)
        if request.kind == "train_alone":
            raise ServerCrash
        return reply

    default_handler, federation.inject_fault = federation.inject_fault, crash_after_training
    with pytest.raises(ServerCrash):
        federation.run(job)
    federation.inject_fault = default_handler
    store = federation.get_store("a", job)
    expected_hash = store.load_model_weights("site").hash
    fallback, latest = sorted(store.checkpoint_directory.iterdir())
    assert (fallback.stem[-1], latest.stem[-1]) == ("3", "4")
    DAMAGES["truncated"](latest)
    report = federation.run(job)
    assert report.nodes["a"].baseline_hash == expected_hash
    assert "a found its last checkpoint damaged" in report.warnings[0]


@pytest.mark.parametrize("is_replaced", [True, False])
def test_uncached_audio_that_changes_during_a_run_is_detected(federate, corpora, tmp_path, is_replaced):
    corpus = shutil.copytree(corpora[0], tmp_path / "corpus")
    federation = federate([corpus, *corpora[1:3]], cache_gb=0)

    def rewrite_audio(name, request, handle_request):
        if (name, request.kind) == ("a", "train") and request.round == 2:
            for file in corpus.glob("train/*.wav"):
                if is_replaced:
                    soundfile.write(file, synthesize_speech("f" * 12)[: soundfile.info(file).frames], 16000)
                else:
                    file.write_bytes(file.read_bytes())
        return handle_request(request)

    federation.inject_fault = rewrite_audio
    if is_replaced:
        with pytest.raises(RunPaused, match="a: its corpus has changed since the run began"):
            federation.run(JOB)
    else:
        assert federation.run(JOB).is_complete


def test_a_full_disk_or_a_crash_leaves_no_partial_line(tmp_path, monkeypatch):
    class FullDisk(io.FileIO):
        def write(self, content):
            if len(content) < 8:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content[:8])

    file = tmp_path / "sent.jsonl"
    file.write_text('{"a": 1}\n{"half')
    append_line(file, '{"b": 2}')
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(type(file), "open", lambda path, *_, **__: FullDisk(path, "a+"))
        append_line(file, '{"c": 3333}')
    assert [json.loads(line) for line in file.read_text().splitlines()] == [{"a": 1}, {"b": 2}]


def test_an_exclusion_warning_is_removed_once_the_site_has_joined(federate, corpora, tmp_path):
    federation, job = federate(4), make_tiny_job({"layers": 1}, min_sites=3)
    federation.update_settings("d", corpora=[tmp_path / "not mounted"])
    assert "d cannot take part" in federation.run(job).warnings[0]
    federation.update_settings("d", corpora=[corpora[3]])
    assert federation.run(job).warnings == []


def test_empty_transcripts_cause_a_warning_after_one_round(federate, tmp_path):
    checkpoint, _ = build_tiny_checkpoint()
    checkpoint.tensors["lm_head.bias"][0] = 20
    checkpoint.save(tmp_path / "mute")
    report = federate(model=tmp_path / "mute").run(make_tiny_job(rounds=1, trains="federated site"))
    warnings = " ".join(ReportMetrics([report]).warnings)
    for model in ("federated", "site-only"):
        assert f"The {model} model gave an empty transcript for most test utterances at a, b, c." in warnings
