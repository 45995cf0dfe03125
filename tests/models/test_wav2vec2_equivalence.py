"""The packed, cached path equals the Wav2Vec2ForCTC of transformers run on one utterance at a time."""

import numpy as np
import pytest
import torch
from transformers import Wav2Vec2FeatureExtractor

from fl_app.models.ops.spec_augment import SpecAugmentMasks
from fl_app.models.wav2vec2.feature_encoder import FeatureEncoder
from fl_app.training.schedule import TrainingStep
from tests.tiny import build_tiny_checkpoint, synthesize_speech
from tests.training.helpers import FULL_BATCH, TEXTS, compute_loss_and_gradients, needs_cuda, needs_fp32


def get_input_values(index):
    waveform = synthesize_speech(TEXTS[index], index)
    return Wav2Vec2FeatureExtractor()(waveform, sampling_rate=16000, return_tensors="pt").input_values


def backpropagate_upstream(upstream, alphabet):
    labels = [torch.tensor([alphabet.encode(text)]) for text in TEXTS]
    loss = sum(upstream(get_input_values(index), labels=row).loss for index, row in enumerate(labels))
    loss = loss / sum(row.numel() for row in labels)
    loss.backward()
    return loss.detach()


@needs_fp32
@pytest.mark.parametrize("max_pack_s", [100, 1, 0.01])
@pytest.mark.parametrize("layers", ["all", 3, 2, 0])
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("base", {}), ("xls-r", {}), ("xls-r", {"adapter_attn_dim": 4, "num_conv_pos_embeddings": 15})],
)
def test_loss_and_gradients_equal_upstream(make_trainer, architecture, changes, layers, max_pack_s):
    checkpoint, upstream = build_tiny_checkpoint(architecture, **changes)
    trainer = make_trainer(checkpoint, TEXTS, layers=layers, max_pack_s=max_pack_s)

    expected_loss = backpropagate_upstream(upstream, checkpoint.alphabet)
    torch.testing.assert_close(trainer.compute_gradients(FULL_BATCH), expected_loss)
    for name, parameter in trainer.model.trainable_parameters.items():
        expected = upstream.get_parameter(name).grad
        torch.testing.assert_close(parameter.grad, expected, rtol=1e-3, atol=2e-5, msg=name)


@pytest.mark.parametrize("architecture", ["base", "xls-r"])
def test_only_the_requested_layers_are_trainable(make_trainer, architecture):
    checkpoint, _ = build_tiny_checkpoint(architecture)
    all_names = set(make_trainer(checkpoint, [], layers="all").model.trainable_parameters)
    assert all_names == {name for name in checkpoint.tensors if ".feature_extractor." not in name}

    prefixes = ("lm_head.", "wav2vec2.encoder.layers.2.")
    if architecture == "xls-r":
        prefixes += ("wav2vec2.encoder.layer_norm.",)
    expected = {name for name in all_names if name.startswith(prefixes)}
    assert set(make_trainer(checkpoint, [], layers=1).model.trainable_parameters) == expected


@needs_fp32
@pytest.mark.parametrize("architecture", ["base", "xls-r"])
def test_time_masks_equal_upstream(make_trainer, architecture):
    checkpoint, upstream = build_tiny_checkpoint(architecture, mask_time_prob=0.5)
    trainer = make_trainer(checkpoint, TEXTS)
    clips = [example.clip for example in trainer.examples]
    masks = [SpecAugmentMasks(np.arange(clip.frame_count) % 3 == 1, None) for clip in clips]

    for index, actual in enumerate(trainer.model.compute_log_probs(trainer.cache.get_features(clips), masks)):
        mask = torch.tensor(masks[index].frames)[None]
        states = upstream.wav2vec2(get_input_values(index), mask_time_indices=mask).last_hidden_state
        torch.testing.assert_close(actual, upstream.lm_head(states)[0].log_softmax(-1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("sample_count", [400, 719, 720, 32_080, 32_400, 100_000])
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("base", {}), ("base", {"conv_bias": True}), ("xls-r", {"conv_kernel": [10, 4, 3, 3, 3, 2, 1]})],
)
def test_the_feature_encoder_equals_upstream_across_chunks(architecture, changes, sample_count):
    upstream = build_tiny_checkpoint(architecture, **changes)[1].wav2vec2.feature_extractor
    waveform = torch.from_numpy(synthesize_speech("bad face " * 8)[:sample_count]) + 0.3
    expected, encoder = upstream.requires_grad_(False)(waveform[None])[0].T, FeatureEncoder(upstream)
    assert encoder.count_frames(sample_count) == len(expected)
    torch.testing.assert_close(encoder(waveform), expected, rtol=1e-4, atol=1e-4)


@needs_fp32
@pytest.mark.parametrize("architecture", ["base", "xls-r"])
def test_packed_features_equal_those_of_single_clips(make_trainer, architecture, monkeypatch):
    model = make_trainer(build_tiny_checkpoint(architecture)[0], [], layers=1).model
    waveforms = [synthesize_speech(text) for text in TEXTS]
    expected = model.compute_features(waveforms)
    monkeypatch.setattr("fl_app.models.wav2vec2.packed_model._CONVOLVED_FRAMES_MULTIPLE", {"cpu": 512})
    torch.testing.assert_close(list(model.compute_pack_features(waveforms)), expected, rtol=1e-4, atol=1e-4)


@needs_fp32
def test_two_compiled_graphs_serve_every_layer_and_pack(make_trainer):
    trainer = make_trainer(build_tiny_checkpoint("xls-r")[0], TEXTS)
    steps = [FULL_BATCH, TrainingStep((1,), [0, 2], 0), TrainingStep((2,), [3], 0)]
    expected = [compute_loss_and_gradients(trainer, step) for step in steps]
    trainer.model.training_layer = trainer.model.training_layer.compile("aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True), torch._dynamo.error_on_graph_break(True):
        actual = [compute_loss_and_gradients(trainer, step) for step in steps]
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-5)


@needs_cuda
@pytest.mark.parametrize("attention_dropout", [0, 1e-7])
@pytest.mark.parametrize("architecture", ["base", "xls-r"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_cuda_agrees_with_upstream(make_trainer, monkeypatch, dtype, architecture, attention_dropout):
    monkeypatch.setattr("fl_app.models.ctc_model.choose_compute_dtype", lambda: dtype)
    checkpoint, upstream = build_tiny_checkpoint(architecture, attention_dropout=attention_dropout)
    trainer = make_trainer(checkpoint, TEXTS)

    expected_loss = backpropagate_upstream(upstream, checkpoint.alphabet)
    torch.testing.assert_close(trainer.compute_gradients(FULL_BATCH).cpu(), expected_loss, rtol=0.02, atol=0)
    parameters = trainer.model.trainable_parameters
    actual = torch.cat([parameter.grad.flatten().cpu() for parameter in parameters.values()])
    expected = torch.cat([upstream.get_parameter(name).grad.flatten() for name in parameters])
    assert (actual - expected).norm() < 0.1 * expected.norm()
