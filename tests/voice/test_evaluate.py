"""`fedasr voice evaluate`."""

import csv
import json

import huggingface_hub
import numpy as np
import pytest
from lir.data.models import LLRData
from lir.metrics import cllr, cllr_min

from fl_app.errors import UserError
from tests.voice.voices import write_metadata, write_recording, write_speakers


@pytest.fixture(scope="module")
def trials(system):
    with (system / "trials.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def to_lir_data(rows, name):
    labels = np.array([int(row["kind"] == "same") for row in rows])
    return LLRData(features=np.array([float(row[name]) for row in rows]), labels=labels)


def test_every_system_and_fusion_is_measured(validation):
    assert validation["systems_run"] == ["mfcc", "formants", "embedding"]
    pairs = ["mfcc+formants", "mfcc+embedding", "formants+embedding"]
    assert list(validation["systems"]) == [*validation["systems_run"], *pairs, "fused"]
    fused = validation["systems"]["fused"]
    assert (fused["same_trials"], fused["different_trials"], fused["pairs"]) == (12, 60, 30)
    assert fused["eer"] < 0.2
    assert fused["cllr_interval"][0] < fused["cllr"] < fused["cllr_interval"][1]
    assert fused["eer_interval"][1] > fused["eer"]
    assert [entry["length_s"] for entry in validation["conditions"]["recorded"]["by_length"]][:2] == [3, 6]


@pytest.mark.parametrize("condition", ["recorded", "telephone"])
def test_the_metrics_match_lir_on_the_written_trials(validation, trials, condition):
    results = validation["conditions"][condition]
    rows = [row for row in trials if row["condition"] == condition and row["kind"] != "impostor"]
    for name, metrics in results["systems"].items():
        lir_data = to_lir_data([row for row in rows if row["whole"] == "1"], name)
        assert (metrics["cllr"], metrics["min_cllr"]) == pytest.approx(
            (cllr(lir_data), cllr_min(lir_data)), abs=1e-4
        )
    for entry in results["by_length"]:
        lir_data = to_lir_data(
            [row for row in rows if row["questioned_length_s"] == str(entry["length_s"])], "fused"
        )
        assert entry["systems"]["fused"]["cllr"] == pytest.approx(cllr(lir_data), abs=1e-4)
    [speaker_entry] = (entry for entry in results["by_speaker"] if entry["speaker"] == "male18")
    lir_data = to_lir_data([row for row in rows if "male18" in (row["known"], row["questioned"])], "fused")
    assert speaker_entry["cllr"]["fused"] == pytest.approx(cllr(lir_data), abs=1e-4)


def test_a_good_imitation_passes_and_a_poor_one_does_not(validation):
    sweep = validation["conditions"]["recorded"]["thresholds"]["fused"]
    passed = {row["log10_lr"]: row["impostors_passed"] for row in sweep}
    assert (validation["impostors"], passed[0], passed[4]) == (2, 0.5, 0)


def test_excluded_items_are_listed_with_reasons(validation):
    reasons = {entry["id"]: entry["reason"] for entry in validation["left_out"]}
    assert "cannot be decoded" in reasons.pop("broken.wav")
    assert reasons == {"a.wav": "has no speaker", "speaker once": "has one utterance"}


def test_the_output_has_no_pickle_and_no_spreadsheet_formula(system, trials):
    names = {"system.json", "system.safetensors", "trials.csv", "validation.html", "validation.json"}
    assert {file.name for file in system.iterdir()} == names
    assert [json.loads(file.read_text())["format"] for file in system.glob("*.json")] == [1, 1]
    assert "'=<b>male25</b>" in {row["known"] for row in trials}


def test_without_the_default_model_and_with_another_background(run_voice, workspace, tmp_path, monkeypatch):
    def fail_download(*_):
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    rows = write_speakers(tmp_path / "others", (21, 23), start=8)
    # These two are speakers of the corpus: one by a label, and one by a recording.
    rows += [(rows[0][0], "", "male16", "", "")]
    rows += [
        (workspace / f"corpus/female{stretch}-0.wav", "", "alias", "", "") for stretch in (16, 18, 20, 22)
    ]
    background, output_directory = write_metadata(tmp_path / "others", rows), tmp_path / "out"
    table = background / "metadata.csv"
    table.write_text(f"Grüße\n{table.read_text()}", "cp1252")
    options = ("--background", background, "--encoding", "cp1252", "--max-speakers", 10)
    output = run_voice("evaluate", workspace / "corpus", "--out", output_directory, *options)
    assert output.startswith("Systems run: mfcc, formants. Not run: embedding. Cannot download")
    assert "one session" in output
    stored = json.loads((output_directory / "validation.json").read_text())
    assert list(stored["systems"]) == ["mfcc", "formants", "fused"]
    assert (stored["systems"]["fused"]["speakers"], stored["background_speakers"]) == (10, 4)
    assert {"background speaker male16", "background speaker alias"} < {
        entry["id"] for entry in stored["left_out"]
    }
    assert "Only 10" in stored["cautions"][-1]


def test_invalid_arguments_are_rejected_before_any_output(run_voice, workspace, system, tmp_path):
    corpus, output_directory = workspace / "corpus", tmp_path / "out"
    write_speakers(tmp_path / "few", (20,))
    write_recording(tmp_path / "strays/nobody.wav", "male", 20, slice(2))
    for arguments, message in [
        ([corpus, "--out", system], "already holds something"),
        ([corpus, "--out", corpus / "out"], "inside the corpus"),
        ([tmp_path / "few", "--out", output_directory], "at least 9 labelled speakers.* found 2"),
        ([corpus, "--out", output_directory, "--max-speakers", 3], "expected 9 or more"),
        (
            [corpus, "--out", output_directory, "--impostors", tmp_path / "strays"],
            "nobody.wav: expected the label",
        ),
        ([corpus, "--out", output_directory, "--embedding", tmp_path / "a.onnx"], "no such file"),
    ]:
        with pytest.raises(UserError, match=message):
            run_voice("evaluate", *arguments)
    assert not output_directory.exists()


def test_a_corpus_without_speech_leaves_no_output(run_voice, tmp_path):
    (tmp_path / "corpus").mkdir()
    write_metadata(tmp_path / "corpus", [(f"{number}.wav", "", number // 2, "", "") for number in range(20)])
    with pytest.raises(UserError, match=r"found 0.*no such file"):
        run_voice("evaluate", tmp_path / "corpus", "--out", tmp_path / "out", "--embedding", "none")
    assert [file.name for file in tmp_path.iterdir()] == ["corpus"]
