"""The analyst's commands with a subword model, whose posteriors are stored in the sparse form."""

import json

import pytest

from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.initialization import initialize_checkpoint
from fl_app.recognition import open_recogniser, transcribe
from fl_app.recognition.ctc_recogniser import CtcRecogniser
from fl_app.recognition.sparse_log_probs import SparseLogProbs
from tests.evaluation.helpers import write_probe_corpus
from tests.lm.helpers import CATS, build_arpa_text
from tests.tiny import build_tiny_checkpoint
from tests.tiny_parakeet import write_parakeet_model


@pytest.fixture
def model_directory(tmp_path):
    write_parakeet_model(tmp_path / "original")
    checkpoint = read_checkpoint(tmp_path / "original")
    initialize_checkpoint(checkpoint, "абвгдежзиклмнопрстуфхцчшщыэюя").save(tmp_path / "model")
    return tmp_path / "model"


def test_cached_posteriors_serve_a_bundled_lm_and_spot(analyst, model_directory, tmp_path, monkeypatch):
    pytest.importorskip("ctc_beam_decoder", reason="the `lm` extra is not installed")
    path, cache = write_probe_corpus(tmp_path / "corpus", []) / "a.wav", tmp_path / "cache"
    (model_directory / "language_model").mkdir()
    (model_directory / "language_model/3gram.arpa").write_text(build_arpa_text(CATS))
    (transcript,) = transcribe(path, open_recogniser(model_directory), cache=cache)
    assert transcript.lm_hash and isinstance(transcript.segments[0].posteriors.log_probs_TV, SparseLogProbs)

    monkeypatch.setattr(CtcRecogniser, "transcribe_chunks", None)
    options = (path, "--model", model_directory, "--cache", cache, "--json")
    assert json.loads(analyst("transcribe", *options).out)["text"] == transcript.text
    word = max(transcript.words, key=lambda word: len(word.word))
    (tmp_path / "list.txt").write_text(word.word)
    output = analyst("spot", *options, "--keywords", tmp_path / "list.txt")
    assert word.start in [json.loads(line)["start"] for line in output.out.splitlines()]


def test_subword_and_character_models_are_routed_and_evaluated(analyst, model_directory, tmp_path):
    path = write_probe_corpus(tmp_path / "reference", []) / "a.wav"
    (transcript,) = transcribe(path, open_recogniser(model_directory))
    corpus = write_probe_corpus(tmp_path / "corpus", [f"{transcript.text},{name}," for name in "abc"])
    build_tiny_checkpoint()[0].save(tmp_path / "characters")
    models = ("--model", tmp_path / "characters", "--model", model_directory)
    analyst("route", "fit", corpus, *models, "--out", tmp_path / "router")
    output = analyst("evaluate", corpus, *models, "--router", tmp_path / "router", "--clean-only", "--json")
    character_wer, subword_wer, router_wer = {
        score["model"]: score["wer"] for score in json.loads(output.out)["scores"]
    }.values()
    assert character_wer > subword_wer == router_wer == 0
