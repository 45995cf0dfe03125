"""Whisper directories, and the language of each segment."""

import numpy as np
import pytest
from transformers import WhisperProcessor

from fl_app.audio.segment_reader import read_audio
from fl_app.models.hub import resolve_model_directory
from fl_app.models.model_files import CheckpointError
from fl_app.recognition import open_recogniser, transcribe
from fl_app.recognition.segmentation import Chunk
from fl_app.recognition.whisper_window import select_language
from fl_app.text.normalise import normalise
from tests.sample_audio import (
    SPEECH,
    WATER,
    WHISPER,
    make_silence,
    needs_speech,
    read_probe_clip,
    write_audio,
)


@pytest.mark.usefixtures("whisper")
def test_directory_saved_by_the_installed_transformers_loads(tmp_path, monkeypatch):
    """It also lacks generation_config.json, from which the converter takes the language tokens."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source, directory = resolve_model_directory(WHISPER), tmp_path / "model"
    WhisperProcessor.from_pretrained(source).save_pretrained(directory)
    assert not (directory / "preprocessor_config.json").exists()
    for name in ("config.json", "model.safetensors"):
        (directory / name).symlink_to(source / name)
    [transcript] = transcribe(
        write_audio(tmp_path / "speech.wav", read_probe_clip()), open_recogniser(directory)
    )
    assert (normalise(transcript.text, "en"), transcript.language) == (WATER, "en")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no model.safetensors"),
        (["model.safetensors"], r"no tokenizer.json \(or vocab.json and merges.txt\)"),
        (["model.safetensors", "vocab.json"], r"no tokenizer.json \(or merges.txt\)"),
        (["model.safetensors", "vocab.json", "merges.txt"], "no processor_config.json"),
    ],
)
def test_missing_file_is_named(tmp_path, names, message):
    for name in ["config.json", *names]:
        (tmp_path / name).write_text('{"model_type": "whisper"}')
    with pytest.raises(CheckpointError, match=message):
        open_recogniser(tmp_path)


@pytest.mark.parametrize(
    ("duration_s", "is_doubtful", "probabilities", "expected"),
    [
        (4, False, {"de": 0.9, "en": 0.01}, "de"),
        (1, False, {"de": 0.9, "en": 0.01}, "en"),
        (4, True, {"de": 0.9, "en": 0.01}, "en"),
        (4, False, {"de": 0.9, "en": 0.1}, "en"),
        (4, False, {"de": 0.5, "en": 0.001}, "en"),
    ],
)
def test_weak_evidence_keeps_the_window_language(duration_s, is_doubtful, probabilities, expected):
    chunk = Chunk(0, duration_s, np.empty(0), 0, is_doubtful)
    assert select_language(probabilities, chunk, "en") == expected
    assert select_language(probabilities, chunk, None) == "de"


@needs_speech
def test_german_between_english_segments_is_german(whisper, tmp_path):
    german = read_audio(SPEECH / "common-voice-de/train/common_voice_de_17565344.opus", max_s=30)
    path = write_audio(
        tmp_path / "speech.wav",
        read_probe_clip(0),
        make_silence(2),
        german,
        make_silence(2),
        read_probe_clip(),
    )
    [transcript] = transcribe(path, whisper)
    segments = [segment for segment in transcript.segments if segment.words]
    assert [segment.language for segment in segments] == ["en", "de", "en"]
    assert "zug" in segments[1].text.lower()
    assert normalise(segments[2].text, "en") == WATER


def test_one_language_costs_one_encoder_pass(whisper, tmp_path, monkeypatch):
    encode, calls = whisper._model.encode, []
    monkeypatch.setattr(whisper._model, "encode", lambda features: calls.append(1) or encode(features))
    [transcript] = transcribe(
        write_audio(tmp_path / "speech.wav", read_probe_clip(0), make_silence(2), read_probe_clip()), whisper
    )
    assert [segment.language for segment in transcript.segments] == ["en", "en"]
    assert len(calls) == 1
