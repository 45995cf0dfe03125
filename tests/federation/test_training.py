import logging
import shutil

import numpy as np
import pytest
import soundfile
from transformers import pipeline

from fl_app.errors import RunError
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.server.rounds import RoundRunner
from fl_app.federation.site.training_session import TrainingSession
from fl_app.models.checkpoint import read_checkpoint
from fl_app.report.text_report import format_wer_table
from tests.federation.harness import make_tiny_job
from tests.tiny import build_tiny_checkpoint, generate_sentences, synthesize_speech, write_corpus, write_split


def train_without_coordinator(federation, job, name):
    randomness = federation.get_randomness(name, job, "federated", resamples=True)
    session = TrainingSession(job, federation.settings[name], logging.getLogger())
    session.load_dataset(lambda _: None)
    weights, _, _ = session.train_round(session.weights.tensors, {}, 1, randomness, lambda _: None)
    return weights, session


@pytest.mark.parametrize("weighting", ["seconds", "utterances", "equal"])
def test_fp32_fedavg_is_the_weighted_mean(federate, weighting):
    federation = federate(allow_unmasked_updates=True)
    job = make_tiny_job(rounds=1, updates="fp32", weighting=weighting)
    federation.run(job)

    models, sessions = zip(*(train_without_coordinator(federation, job, name) for name in "abc"), strict=True)
    sizes = {
        "seconds": [
            round(sum(example.clip.duration_s for example in session.dataset.train)) for session in sessions
        ],
        "utterances": [len(session.dataset.train) for session in sessions],
        "equal": [1, 1, 1],
    }[weighting]
    assert weighting == "equal" or len(set(sizes)) > 1
    for name, tensor in federation.get_store("server", job).load_model_weights("federated").tensors.items():
        expected = np.average([model[name].astype(float) for model in models], axis=0, weights=sizes)
        np.testing.assert_allclose(tensor, expected, rtol=1e-6, atol=1e-8, err_msg=name)


def test_masked_updates_match_fp32_within_rounding_at_a_quarter_of_the_size(federate, equal_updates):
    federation = federate(allow_unmasked_updates=True)
    jobs = [make_tiny_job(rounds=1, updates=updates) for updates in ("ring", "fp32")]
    for job in jobs:
        federation.run(job)
    masked, unmasked = (
        federation.get_store("server", job).load_model_weights("federated").tensors for job in jobs
    )
    scales = federation.list_traffic("apply")[0][1].steps
    for name, scale in zip(sorted(masked), scales, strict=True):
        assert np.abs(masked[name] - unmasked[name]).max() <= 3 * scale + 1e-7
    uploads = [len(reply.payload) for _, _, reply in federation.list_traffic("upload")]
    downloads = [len(request.payload) for _, request, _ in federation.list_traffic("apply")]
    assert 4 * uploads[0] == uploads[-1] == 4 * downloads[0]


def test_a_headless_model_learns_a_new_alphabet_in_a_federation(federate, tmp_path):
    clips = [generate_sentences(seed, 4) for seed in range(3)]
    for index, site in enumerate(clips):
        for split in ("train", "test"):
            write_split(tmp_path / f"site-{index}" / split, site)
    federation = federate([tmp_path / f"site-{index}" for index in range(3)])
    recipe = {"epochs": 10, "batch_utterances": 4, "learning_rate": 0.01, "dropout": 0}
    job = make_tiny_job(recipe, rounds=25, language="other", letters="abcdef", data={"validation_share": 0})
    report = federation.run(job)

    assert all(node.models["initial"].wer >= 1 for node in report.nodes.values())
    assert [node.models["federated"].wer for node in report.nodes.values()] == [0, 0, 0]
    read_checkpoint(federation.get_store("a", job).find_main_model()).save(tmp_path / "model")
    text = clips[1]["1-0.wav"]
    samples, _ = soundfile.read(tmp_path / "site-1" / "test" / "1-0.wav", dtype="float32")
    assert (
        pipeline("automatic-speech-recognition", str(tmp_path / "model"), device="cpu")(samples)["text"]
        == text
    )


def test_every_model_is_scored_at_each_node_that_may_receive_it(federate, corpora):
    federation = federate(dummy=corpora[4], pooled=True)
    job = make_tiny_job(trains=["federated", "site", "pooled"])
    report = federation.run(job)

    assert Report.read(federation.get_store("server", job).directory) == report
    assert [list(record.scores) for record in report.rounds] == [["a", "b", "c", "dummy"]] * 2
    request_kinds = {
        name: {request.kind for recipient, request, _ in federation.traffic if recipient == name}
        for name in federation.roles
    }
    assert request_kinds["dummy"] == {"prepare", "score", "apply", "load", "keep", "assess", "countersign"}
    assert not request_kinds["pooled"] & {"train", "upload", "score"}
    assert "release" not in request_kinds["a"]
    for name, node in report.nodes.items():
        assert {model for model, result in node.models.items() if not result} == set(node.reasons)
        assert set(node.reasons) == ({"site"} if name == "dummy" else set())
        assert {result.words for result in node.models.values() if result} == {6}
    # The baselines train for the same epochs on the same utterances.
    assert report.pooled.train.utterances == sum(
        node.speech.train.utterances for node in report.nodes.values()
    )
    assert report.nodes["c"].baseline.steps == sum(record.roster["c"].steps for record in report.rounds)
    assert not report.warnings
    stored_hashes = {
        federation.get_store(name, job).load_model_weights("federated").hash
        for name in ["server", *federation.roles]
    }
    assert stored_hashes == {report.rounds[-1].weights_hash}
    assert "No site-only score at dummy: the dummy node trains no" in format_wer_table(report)


def test_a_baseline_is_the_same_with_and_without_federated_training(federate, equal_updates):
    federation = federate(pooled=True)
    combined_job = make_tiny_job(trains=["federated", "site", "pooled"])
    federation.run(combined_job)
    for model, host in (("site", "b"), ("pooled", "server")):
        baseline_job = make_tiny_job(trains=[model])
        report = federation.run(baseline_job)
        assert (
            not report.rounds
            and report.nodes["a"].reasons["federated"] == "the job does not train this model"
        )
        hashes = {
            federation.get_store(host, job).load_model_weights(model).hash
            for job in (combined_job, baseline_job)
        }
        assert len(hashes) == 1


def test_a_missing_pooled_node_gives_a_null_with_its_reason(federate):
    report = federate().run(make_tiny_job(rounds=1, trains=["federated", "pooled"]))
    assert report.nodes["a"].models["pooled"] is None
    assert report.nodes["a"].reasons["pooled"] == "there is no pooled node"


def test_a_job_starts_from_an_earlier_run(federate):
    federation = federate(pooled=True)
    first = federation.run(make_tiny_job(name="first"))
    second = federation.run(
        make_tiny_job({"layers": 1}, name="second", model="run:first", trains=["federated", "pooled"])
    )
    before, after = first.nodes["a"].models["federated"], second.nodes["a"].models["initial"]
    assert after.validation_loss_sum == pytest.approx(before.validation_loss_sum, rel=1e-5)
    assert second.pooled
    with pytest.raises(RunError, match="There is no run third"):
        federation.run(make_tiny_job(model="run:third"))


def test_a_site_with_another_model_is_named_before_anything_trains(federate, headless, tmp_path):
    other = read_checkpoint(headless)
    name = "wav2vec2.feature_extractor.conv_layers.0.conv.bias"
    other.tensors[name] = other.tensors[name] + 1e-6
    other.save(tmp_path / "other")
    federation = federate()
    federation.update_settings("b", models=[{"name": "tiny", "folder": tmp_path / "other"}])
    with pytest.raises(RunError, match="b cannot take part: its initial model differs"):
        federation.run(make_tiny_job())
    assert not federation.list_traffic("train")


def test_unusable_clips_are_counted_logged_locally_and_still_scored(federate, corpora, tmp_path):
    waveform = synthesize_speech("abc")
    bad = {
        "missing.wav": ("bad cab", None),
        "nothing.wav": ("bad", waveform[:0]),
        "399.wav": ("bad", waveform[:399]),
        "ten-minutes.wav": ("bad cab fed", np.zeros(600 * 16000, np.float32)),
    }
    only_in_training = {
        "all.wav": ("all", waveform[:1040]),
        "blank.wav": ("...", waveform),
        "greek.wav": ("ναι", waveform),
    }
    write_split(tmp_path / "messy" / "train", generate_sentences(0, 4) | bad | only_in_training)
    write_split(tmp_path / "messy" / "test", bad | {"400.wav": ("", waveform[:400])})
    federation = federate([tmp_path / "messy", *corpora[:2]], pooled=True)
    job = make_tiny_job(rounds=1, trains=["federated", "site", "pooled"], data={"validation_share": 0})
    node = federation.run(job).nodes["a"]

    assert node.speech.test.unusable == {"unreadable": 1, "too_short": 2, "too_long": 1}
    assert node.speech.train.utterances == 4
    assert node.speech.train.unusable == node.speech.test.unusable | {
        "too_many_letters": 1,
        "empty_text": 1,
        "unknown_letters": 1,
    }
    assert {(result.words, result.deletions) for result in node.models.values()} == {(7, 7)}
    log = (federation.get_store("a", job).directory / "site.log").read_text()
    assert all(f"Left out of training: train/{name}" in log for name in bad | only_in_training)
    assert all(f"Scored as deletions: test/{name}" in log for name in bad)


def test_a_model_that_emits_only_blanks_is_reported(federate, tmp_path):
    checkpoint, _ = build_tiny_checkpoint()
    checkpoint.tensors["lm_head.bias"][0] = 20
    checkpoint.save(tmp_path / "mute")
    report = federate(model=tmp_path / "mute").run(make_tiny_job(rounds=3))
    assert {result.empty_share for record in report.rounds for result in record.scores.values()} == {1}
    assert len(report.warnings) == 1 and "only blanks" in report.warnings[0]


def test_duration_limits_select_the_same_audio_for_any_corpus_path_and_seed(federate, corpora, tmp_path):
    shutil.copytree(write_corpus(tmp_path / "long", 4, train=90, test=90), tmp_path / "moved")
    selections = []
    for seed, corpus in enumerate([tmp_path / "long", tmp_path / "moved"]):
        job = make_tiny_job(
            {"layers": 0}, seed=seed, data={"max_train_minutes": 1.2, "max_test_minutes": 0.03}
        )
        dataset = train_without_coordinator(federate([corpus]), job, "a")[1].dataset
        assert 59 < sum(example.clip.duration_s for example in dataset.train + dataset.validation) <= 60
        assert dataset.validation and 59 < sum(example.clip.duration_s for example in dataset.test) <= 60
        selections.append(
            [
                [example.clip.audio_hash for example in split]
                for split in (dataset.train, dataset.validation, dataset.test)
            ]
        )
    assert selections[0] == selections[1]


def test_validation_holds_out_whole_speakers(federate, tmp_path):
    corpus = tmp_path / "many"
    for split in ("train", "test"):
        write_split(corpus / split, generate_sentences(0, 18))
    rows = "".join(
        f"{name},{text},speaker-{index % 6}\n"
        for index, (name, text) in enumerate(generate_sentences(0, 18).items())
    )
    (corpus / "train" / "metadata.csv").write_text("file_name,text,speaker\n" + rows)
    dataset = train_without_coordinator(
        federate([corpus]), make_tiny_job(data={"validation_share": 0.1}), "a"
    )[1].dataset
    speakers = [
        int(example.clip.path.rpartition("-")[2].removesuffix(".wav")) % 6 for example in dataset.validation
    ]
    assert len(speakers) == 3 and len(set(speakers)) == 1


def test_only_a_released_site_model_is_scored_at_other_nodes(federate, corpora):
    federation = federate(dummy=corpora[1])
    federation.update_settings("b", allow_model_release=True, corpora=[corpora[1]])
    report = federation.run(make_tiny_job(rounds=1, trains=["site"]))
    assert [name for name, _, _ in federation.list_traffic("release")] == ["b"]
    assert all(list(node.site_models) == ["b"] for node in report.nodes.values())
    # The dummy has the same test set as b.
    local_score, remote_score = report.nodes["b"].models["site"], report.nodes["dummy"].site_models["b"]
    assert (local_score.substitutions, local_score.deletions, local_score.insertions) == (
        remote_score.substitutions,
        remote_score.deletions,
        remote_score.insertions,
    )
    assert "site-only model from" in format_wer_table(report)


def test_a_run_reports_each_stage_as_a_progress_event(federate):
    federation = federate(pooled=True)
    federation.run(make_tiny_job(rounds=1, trains="federated personalised pooled"))
    assert [event.describe() for event in dict.fromkeys(federation.events)] == [
        "caching features",
        "scoring the initial model",
        "round 1/1: training",
        "round 1/1: uploading updates",
        "round 1/1: unmasking the sum",
        "round 1/1: sending the averaged update",
        "round 1/1: scoring",
        "sending weights",
        "storing the model",
        "training the personalised model",
        "scoring the personalised model",
        "training the pooled model",
        "fetching the model of pooled",
        "scoring the pooled model",
        "comparing the models",
        "countersigning the ledger",
        "finishing",
    ]


def test_a_round_returns_its_record_without_modifying_the_report(federate, monkeypatch):
    run_round, records = RoundRunner.run, []

    def run_and_compare(runner, save_provisional):
        before = runner._report.model_copy(deep=True)
        records.append(run_round(runner, lambda _: None))
        assert runner._report == before
        return records[-1]

    monkeypatch.setattr(RoundRunner, "run", run_and_compare)
    assert federate().run(make_tiny_job()).rounds == records
