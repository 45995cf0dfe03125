"""A LoRA job with baselines, and each command that uses its model, for every family but Wav2Vec2."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import transformers
from cryptography.hazmat.primitives.serialization import Encoding

from fl_app.audio.vad import compute_frame_levels
from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.replies import ErrorReply
from fl_app.federation.protocol.requests import PrepareRequest
from fl_app.kit.startup_kit import Kit
from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.initialization import initialize_checkpoint
from fl_app.recognition import segmentation
from tests.federation.harness import Federation, get_root_certificate, make_tiny_job
from tests.models.families import write_variant
from tests.tiny import synthesize_speech, write_split
from tests.tiny_parakeet import write_parakeet_model
from tests.training.helpers import build_trainer, train_round

MODEL_WRITERS = {
    "parakeet": partial(write_parakeet_model, num_hidden_layers=2),
    "w2v-bert": partial(write_variant, variant="w2v-bert"),
    "hubert": partial(write_variant, variant="hubert-large"),
}
TEXT = "bad face"
RECIPE = {"lora_rank": 2, "layers": 1, "learning_rate": 0.001}


def synthesize_slow_speech(index):
    """A character lasts 0.2 s, because Parakeet's frames are 80 ms. Clips differ only in gain."""
    return synthesize_speech(TEXT).repeat(2) * (1 - index / 200)


def write_slow_corpus(directory, seed):
    for offset, split in enumerate(("train", "test")):
        clips = {
            f"{index}.wav": (TEXT, synthesize_slow_speech(10 * seed + 2 * offset + index))
            for index in range(2)
        }
        write_split(directory / split, clips)
    return directory


def write_trained_model(directory, family):
    """Train every layer of a random model on TEXT, and return the directory of the result."""
    MODEL_WRITERS[family](directory / "random")
    checkpoint = initialize_checkpoint(read_checkpoint(directory / "random"))
    utterances = [(TEXT, synthesize_slow_speech(50))]
    trainer = build_trainer(
        directory, checkpoint, utterances, epochs=130, batch_utterances=1, learning_rate=0.005
    )
    train_round(trainer)
    replace(checkpoint, tensors=checkpoint.tensors | trainer.model.get_weights()).save(directory / "base")
    return directory / "base"


@pytest.mark.parametrize("family", MODEL_WRITERS)
def test_a_lora_job_and_its_model_work_in_every_command(tmp_path, analyst, monkeypatch, family):
    base = write_trained_model(tmp_path, family)
    corpora = [write_slow_corpus(tmp_path / f"corpus-{seed}", seed) for seed in range(3)]
    federation = Federation(tmp_path / "state", base, corpora, pooled=True)
    report = federation.run(make_tiny_job(RECIPE, rounds=2, trains="federated personalised site pooled"))
    scores = report.nodes["a"].models
    assert report.is_complete and {"federated", "personalised", "site", "pooled"} < scores.keys()
    assert scores["federated"].wer == 0
    assert scores["federated"].weights_hash != scores["initial"].weights_hash

    def open_kit(path, kind):
        return SimpleNamespace(
            name=path.name,
            root_certificate=get_root_certificate(),
            load_site_settings=lambda: federation.settings[path.name],
        )

    monkeypatch.setattr(Kit, "open", open_kit)
    run_directory = tmp_path / "run"
    run_directory.mkdir()
    report.write(run_directory)
    model = run_directory / "model"
    analyst("site", "export", "a", "tiny", "--model", "federated", "--out", model)
    before, after = read_checkpoint(base).tensors, read_checkpoint(model).tensors
    changed_names = [name for name in after if not np.array_equal(after[name], before[name])]
    assert changed_names and all(".layers.1." in name for name in changed_names)
    analyst("report", run_directory)
    (tmp_path / "ca.pem").write_bytes(get_root_certificate().public_bytes(Encoding.PEM))
    analyst("verify", run_directory, "--ca", tmp_path / "ca.pem")
    for name in ("federated", "site"):
        assert "equals the signed score" in analyst("site", "rescore", "a", "tiny", "--model", name).out

    recording, waveform = tmp_path / "recording.wav", synthesize_slow_speech(99)
    soundfile.write(recording, waveform, 16000)
    recognise = transformers.pipeline("automatic-speech-recognition", str(model), device="cpu")
    assert recognise(waveform)["text"].strip() == TEXT

    # The speech detector rejects tones.
    monkeypatch.setattr(
        segmentation, "compute_speech_probabilities", lambda x: 1.0 * (compute_frame_levels(x) > 0)
    )
    transcript = json.loads(analyst("transcribe", recording, "--model", model, "--json", "--fp32").out)
    first, second = transcript["words"]
    assert [first["word"], second["word"]] == TEXT.split()
    assert 0 <= first["start"] < first["end"] <= second["start"] < second["end"]
    assert second["end"] < len(waveform) / 16000 + 0.08  # Parakeet's last frame extends past the audio.

    (tmp_path / "keywords.txt").write_text("face\ndeaf\n")
    options = ("--model", model, "--keywords", tmp_path / "keywords.txt", "--json", "--fp32")
    [hit] = map(json.loads, analyst("spot", recording, *options).out.splitlines())
    assert hit["keyword"] == "face" and hit["start"] == second["start"]


@pytest.mark.parametrize(
    ("recipe", "letters", "trains_head"),
    [({"layers": 1}, "", True), (RECIPE, "ж", True), (RECIPE, "", False)],
)
def test_a_site_must_allow_the_training_of_a_subword_head(tmp_path, recipe, letters, trains_head):
    write_parakeet_model(tmp_path / "model", num_hidden_layers=2)
    federation = Federation(
        tmp_path / "state", tmp_path / "model", [write_slow_corpus(tmp_path / "corpus", 0)]
    )
    job = make_tiny_job(recipe, letters=letters)
    reply = federation.create_node("a", job).handle_request(PrepareRequest())
    assert (reply == ErrorReply(code=ErrorCode.SUBWORD_HEAD)) == trains_head
    federation.update_settings("a", allow_subword_head=True)
    assert federation.create_node("a", job).handle_request(PrepareRequest()).kind == "prepared"
