"""Loading speaker models, tested with tiny models."""

import huggingface_hub
import numpy as np
import pytest
import torch
from transformers import (
    Wav2Vec2FeatureExtractor,
    Wav2Vec2ForCTC,
    Wav2Vec2ForXVector,
)
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from fl_app.errors import UserError
from fl_app.voice.scorers import normalise_length
from fl_app.voice.speaker_embedding import (
    DEFAULT_MODEL,
    compute_nemo_features,
    compute_wespeaker_features,
    find_encoder,
)
from tests.tiny import build_tiny_config
from tests.voice.voices import synthesise_utterances, write_onnx


@pytest.fixture(scope="module")
def samples():
    return synthesise_utterances("female", 20)[0].astype(np.float32)


def save_tiny_model(model_class, directory):
    torch.manual_seed(0)
    model = model_class(build_tiny_config("base", tdnn_dim=[16] * 5, xvector_output_dim=8)).eval()
    model.save_pretrained(directory)
    Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return model


def test_an_x_vector_model_gives_its_own_embedding(tmp_path, samples):
    thread_count, model = torch.get_num_threads(), save_tiny_model(Wav2Vec2ForXVector, tmp_path)
    expected = model(torch.tensor((samples - samples.mean()) / samples.std())[None]).embeddings[0]
    assert find_encoder(str(tmp_path))(samples)[0] == pytest.approx(
        normalise_length(expected.detach().numpy()), abs=1e-4
    )
    torch.set_num_threads(thread_count)


def test_a_ctc_model_is_rejected(tmp_path):
    thread_count, _ = torch.get_num_threads(), save_tiny_model(Wav2Vec2ForCTC, tmp_path)
    with pytest.raises(UserError, match="trained for x-vectors"):
        find_encoder(str(tmp_path))
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize(
    ("shape", "compute_mean_squares"),
    [
        (["B", "T"], lambda samples: np.ones(1)),
        (["B", "T", 80], lambda samples: np.square(compute_wespeaker_features(samples, 80)).mean(0)),
        (["B", 64, "T"], lambda samples: np.ones(64)),
    ],
    ids=["samples", "wespeaker", "nemo"],
)
def test_each_onnx_input_shape_gets_its_features(tmp_path, samples, shape, compute_mean_squares):
    file = write_onnx(tmp_path / "a.onnx", shape, takes_length=shape[1] == 64)
    means = compute_mean_squares(samples)
    expected = normalise_length(means @ np.random.default_rng(0).normal(size=(len(means), 8)))
    assert find_encoder(str(file))(samples)[0] == pytest.approx(expected, abs=1e-3)


def test_the_filter_banks_match_transformers(samples):
    framing = {"frame_length": 400, "hop_length": 160, "fft_length": 512, "power": 2, "center": False}
    framing |= {"preemphasis": 0.97, "log_mel": "log", "mel_floor": 2**-23}
    kaldi = mel_filter_bank(257, 80, 20, 8000, 16000, mel_scale="kaldi", triangularize_in_mel_space=True)
    window = window_function(400, "hamming", periodic=False)
    banks = spectrogram(samples * 32768, window, mel_filters=kaldi, remove_dc_offset=True, **framing).T
    assert compute_wespeaker_features(samples, 80) == pytest.approx(banks - banks.mean(0), abs=0.01)
    slaney = mel_filter_bank(257, 80, 0, 8000, 16000, "slaney", "slaney")
    banks = spectrogram(samples, window_function(400), mel_filters=slaney, **framing).T
    assert (
        pytest.approx((banks - banks.mean(0)) / banks.std(0), abs=0.02)
        == compute_nemo_features(samples, 80).T
    )


def test_invalid_speaker_models_are_rejected(tmp_path):
    (tmp_path / "text.onnx").write_text("hello")
    for file, message in {
        tmp_path / "text.onnx": "one that fails",
        tmp_path / "absent.onnx": "no such file",
        tmp_path: "one that fails",
        write_onnx(tmp_path / "frames.onnx", ["B", "T", 80], over=0): "an output for each frame",
        write_onnx(tmp_path / "image.onnx", ["B", "T", 8, 8]): "inputs of shape",
    }.items():
        with pytest.raises(UserError, match=f"^{file}: expected .*{message}"):
            find_encoder(str(file))


def test_a_cached_default_model_needs_no_network(tmp_path, monkeypatch):
    file = write_onnx(tmp_path / "a.onnx", ["B", "T", 80])
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(file))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert find_encoder(DEFAULT_MODEL).path == file
