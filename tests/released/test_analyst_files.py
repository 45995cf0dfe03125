"""The files that the analyst's commands wrote in fedasr 0.1.0 remain usable."""

import json
import shutil

import pytest

from fl_app.evaluation.results import Evaluation
from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.wav2vec2.packed_model import PackedWav2Vec2
from fl_app.training.cache_paths import list_prefix_directories
from fl_app.training.feature_cache import FeatureCache
from fl_app.voice.compare import VoiceComparison
from fl_app.voice.results import VoiceValidation
from tests.voice.voices import write_recording

MODEL = "../run/model"


@pytest.fixture
def directory(released, monkeypatch):
    monkeypatch.chdir(released / "analyst")
    return released / "analyst"


def assert_contains(actual, stored, tolerance=0):
    """`actual` may have further fields."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_contains(actual[key], value, tolerance)
    elif isinstance(stored, list):
        for pair in zip(actual, stored, strict=True):
            assert_contains(*pair, tolerance)
    else:
        assert actual == (pytest.approx(stored, abs=tolerance) if isinstance(stored, float) else stored)


def test_a_cached_transcript_gives_the_stored_line_without_the_model_running(directory, analyst, monkeypatch):
    monkeypatch.setattr(PackedWav2Vec2, "__init__", lambda *_, **__: pytest.fail("The model was loaded."))
    output = analyst(
        "transcribe", "speech.opus", "--model", MODEL, "--format", "json", "--cache", "heard"
    ).out
    assert_contains(json.loads(output), json.loads((directory / "transcript.jsonl").read_text()))


def test_spotting_gives_the_stored_hits(directory, analyst):
    options = ("--keywords", "keywords.txt", "--cache", "heard", "--out", "new")
    analyst("spot", "speech.opus", "--model", MODEL, *options)
    assert_contains(*(json.loads((directory / name).read_text()) for name in ("new/hits.json", "hits.json")))


@pytest.mark.parametrize("options", [("--router", "router", "--model", "site-model"), ("--lm", "a.arpa")])
def test_the_router_and_the_language_model_work(directory, analyst, options):
    assert analyst(
        "transcribe", "../corpora/a/test/100-1.opus", "speech.opus", "--model", MODEL, *options
    ).out.strip()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Evaluation, "evaluation.json"),
        (VoiceValidation, "voice-system/validation.json"),
        (VoiceComparison, "comparison.jsonl"),
    ],
)
def test_stored_result_loads_without_loss(directory, model, name):
    text = (directory / name).read_text()
    assert_contains(model.model_validate_json(text).model_dump(mode="json"), json.loads(text))


def test_the_voice_system_gives_the_stored_ratio(directory, analyst):
    write_recording(directory / "known.wav", "male", 18, slice(8, 11))
    write_recording(directory / "questioned.wav", "male", 18, slice(11, 14))
    output = analyst(
        "voice", "compare", "known.wav", "questioned.wav", "--system", "voice-system", "--json"
    ).out
    stored = json.loads((directory / "comparison.jsonl").read_text())
    assert json.loads(output)["log10_lr"] == pytest.approx(stored["log10_lr"], abs=0.05)


def test_cached_features_are_read_instead_of_the_audio(released):
    (stored_directory,) = list_prefix_directories(released / "cache")
    (stored_file,) = stored_directory.rglob("*.safetensors")
    cache = FeatureCache(
        released / "cache", PackedWav2Vec2(read_checkpoint(released / "run/model"), "all"), 0, 40
    )
    clips = (
        cache.read_clip(file.parents[1], str(file), 30).clip for file in released.glob("corpora/*/*/*.opus")
    )
    clip = next(clip for clip in clips if clip.audio_hash == stored_file.stem)
    # The entry's directory depends on the corpus path and the decoder version, so the file is copied there.
    target = cache._get_path(clip.corpus, clip.audio_hash)
    target.parent.mkdir(parents=True)
    shutil.copy(stored_file, target)
    assert cache.read_clip(clip.corpus, clip.path, 30) == (clip, None)
    assert len(cache.get_features([clip])[0]) == clip.frame_count
