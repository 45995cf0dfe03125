"""The packed, cached path equals the ParakeetForCTC of transformers run on one utterance at a time."""

import json

import numpy as np
import pytest
import torch
from transformers import ParakeetFeatureExtractor, pipeline

from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.initialization import initialize_checkpoint
from fl_app.models.lora import merge_adapters
from fl_app.models.model_files import CheckpointError
from fl_app.models.ops.attention import Pack
from fl_app.training.recipe import Recipe
from fl_app.training.schedule import TrainingStep
from tests.tiny import synthesize_speech
from tests.tiny_parakeet import write_parakeet_model
from tests.training.helpers import (
    FULL_BATCH,
    TEXTS,
    compute_loss_and_gradients,
    needs_cuda,
    needs_fp32,
    train_round,
)

# Slowed to 0.2 s a character, so that 80 ms frames can hold the labels.
UTTERANCES = [(text, synthesize_speech(text, index).repeat(2)) for index, text in enumerate(TEXTS)]
WAVEFORMS = [waveform for _, waveform in UTTERANCES]


@pytest.fixture
def load_tiny_model(tmp_path):
    def load(**changes):
        upstream = write_parakeet_model(tmp_path / "model", **changes)
        return initialize_checkpoint(read_checkpoint(tmp_path / "model")), upstream

    return load


def extract_features(waveform):
    return ParakeetFeatureExtractor()(waveform, sampling_rate=16000, return_tensors="pt")


def backpropagate_upstream(upstream, alphabet, extract=extract_features):
    labels = [torch.tensor([alphabet.encode(text)]) for text in TEXTS]
    loss = sum(upstream(**extract(x), labels=y).loss for x, y in zip(WAVEFORMS, labels, strict=True))
    loss = loss / sum(row.numel() for row in labels)
    loss.backward()
    return loss.detach()


@torch.no_grad()
def compute_log_probs(model, waveforms):
    return list(model.compute_log_probs(model.compute_pack_features(waveforms)))


def attend_as_on_cuda(pack, *arguments):
    return pack.attend_padded(arguments[:4], *arguments[4:])


@needs_fp32
@pytest.mark.parametrize(
    ("layers", "max_pack_s", "changes"),
    [
        ("all", 100, {}),
        ("all", 0.01, {}),
        (2, 3, {}),
        (0, 100, {}),
        ("all", 100, {"attention_bias": False, "convolution_bias": False, "scale_input": False}),
        ("all", 100, {"subsampling_factor": 4, "conv_kernel_size": 5}),
    ],
)
def test_loss_and_gradients_equal_upstream(make_trainer, load_tiny_model, layers, max_pack_s, changes):
    checkpoint, upstream = load_tiny_model(**changes)
    trainer = make_trainer(checkpoint, UTTERANCES, layers=layers, max_pack_s=max_pack_s)

    expected_loss = backpropagate_upstream(upstream, checkpoint.alphabet)
    torch.testing.assert_close(trainer.compute_gradients(FULL_BATCH), expected_loss, rtol=1e-4, atol=0)
    trained_layers = range(0 if layers == "all" else 3 - layers, 3)
    prefixes = ("ctc_head.", *(f"encoder.layers.{index}." for index in trained_layers))
    expected = {name: p.grad for name, p in upstream.named_parameters() if name.startswith(prefixes)}
    actual = {name: p.grad for name, p in trainer.model.trainable_parameters.items()}
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=5e-5)


@needs_fp32
def test_adapter_gradients_follow_from_those_of_the_merged_weights(make_trainer, load_tiny_model):
    checkpoint, upstream = load_tiny_model()
    checkpoint = initialize_checkpoint(checkpoint, rates=Recipe(lora_rank=2))
    rng, tensors = np.random.default_rng(0), checkpoint.tensors
    b_names = [name for name in tensors if ".lora_B." in name]
    assert len(b_names) == 3 * 9
    tensors |= {name: rng.normal(0, 0.1, tensors[name].shape).astype(np.float32) for name in b_names}
    upstream.load_state_dict({name: torch.tensor(x) for name, x in merge_adapters(tensors).items()})
    trainer = make_trainer(checkpoint, UTTERANCES)

    actual = compute_loss_and_gradients(trainer)
    expected = {"loss": backpropagate_upstream(upstream, checkpoint.alphabet)}
    for b_name in b_names:
        a_name = b_name.replace("lora_B", "lora_A")
        gradient = upstream.get_parameter(b_name.replace(".lora_B", "")).grad
        expected[a_name] = torch.tensor(tensors[b_name]).T @ gradient
        expected[b_name] = gradient @ torch.tensor(tensors[a_name]).T
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=5e-5)


@needs_fp32
@pytest.mark.parametrize("uses_cuda_layout", [False, True])
def test_each_utterance_of_a_pack_equals_upstream_alone(load_tiny_model, monkeypatch, uses_cuda_layout):
    if uses_cuda_layout:
        monkeypatch.setattr("fl_app.models.ops.attention.CONVOLVED_FRAMES_MULTIPLE", {"cpu": 512})
        monkeypatch.setattr(Pack, "attend_with_bias", attend_as_on_cuda)
    checkpoint, upstream = load_tiny_model()
    model = checkpoint.family.load_model(checkpoint, 1)
    waveforms = [WAVEFORMS[2][1000:][:count] for count in (1439, 800, 1280, 1440, 2559, 2560, 40_001, 2719)]

    for waveform, actual in zip(waveforms, compute_log_probs(model, waveforms), strict=True):
        inputs = extract_features(waveform)
        frame_count = upstream.encoder(**inputs).attention_mask.sum()
        assert model.count_frames(len(waveform)) == frame_count
        expected = upstream(**inputs).logits[0, :frame_count].log_softmax(-1)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_log_mel_features_equal_upstream(load_tiny_model):
    checkpoint, _ = load_tiny_model()
    subsampler = checkpoint.family.load_model(checkpoint, 0)._subsampler
    waveform = WAVEFORMS[0][:-77]
    expected = extract_features(waveform).input_features[0]
    actual = subsampler.compute_log_mel([waveform], np.array([0]), len(expected))
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-3, atol=1e-3)


def test_silence_is_finite_and_one_mel_frame_is_too_short(load_tiny_model):
    checkpoint, _ = load_tiny_model()
    model = checkpoint.family.load_model(checkpoint, 0)
    assert compute_log_probs(model, [np.zeros(1600, np.float32)])[0].isfinite().all()
    assert [model.count_frames(count) for count in (0, 319, 320)] == [0, 0, 1]


@pytest.mark.parametrize("key", ["dropout", "layerdrop", "mask_time_prob", "mask_feature_prob"])
def test_each_rate_affects_training_but_not_batch_norm_statistics(make_trainer, load_tiny_model, key):
    checkpoint, _ = load_tiny_model()
    baseline_loss = make_trainer(checkpoint, UTTERANCES).compute_gradients(FULL_BATCH)
    trainer = make_trainer(initialize_checkpoint(checkpoint, rates=Recipe(**{key: 0.5})), UTTERANCES)
    assert abs(trainer.compute_gradients(FULL_BATCH) - baseline_loss) > 1e-3
    for name, buffer in trainer.model._module.named_buffers():
        np.testing.assert_array_equal(buffer.cpu(), checkpoint.tensors[name])


@needs_fp32
def test_the_export_with_new_characters_gives_the_same_words_in_pipeline(
    make_trainer, load_tiny_model, tmp_path
):
    checkpoint = initialize_checkpoint(load_tiny_model()[0], "äß")
    utterances = [("bäd caß", WAVEFORMS[0]), ("ßä", WAVEFORMS[3])]
    trainer = make_trainer(
        checkpoint, utterances, layers=1, epochs=80, batch_utterances=2, learning_rate=0.02
    )
    train_round(trainer)
    checkpoint.tensors.update(trainer.model.get_weights())
    checkpoint.save(tmp_path / "export")

    recognise = pipeline("automatic-speech-recognition", str(tmp_path / "export"), device="cpu")
    exported = read_checkpoint(tmp_path / "export")
    model, alphabet = exported.family.load_model(exported, 0), exported.alphabet
    for text, waveform in utterances:
        waveform = np.pad(waveform, (0, 160))  # pipeline also decodes a padding frame after 8n mel frames.
        frame_ids = compute_log_probs(model, [waveform])[0].argmax(-1).tolist()
        assert alphabet.decode(alphabet.collapse(frame_ids)) == recognise(waveform)["text"].strip()
        assert set(text) & set("äß") <= set(recognise(waveform)["text"])


@needs_fp32
def test_new_characters_do_not_change_greedy_transcripts(load_tiny_model):
    checkpoint, _ = load_tiny_model()
    models = [c.family.load_model(c, 0) for c in (checkpoint, initialize_checkpoint(checkpoint, "äß"))]
    before, after = (torch.cat(compute_log_probs(model, WAVEFORMS)) for model in models)
    assert after.shape[1] == before.shape[1] + 2
    assert torch.equal(after.argmax(1), before.argmax(1))


@needs_fp32
@pytest.mark.parametrize(("dtype", "capability"), [("int8", "avx2"), ("bf16", "avx512_bf16")])
@pytest.mark.parametrize("has_bias", [True, False])
def test_converted_weights_approximate_fp32(load_tiny_model, dtype, capability, has_bias):
    if not torch.cpu.get_capabilities().get(capability):
        pytest.skip(f"needs a CPU with {capability}")
    checkpoint, _ = load_tiny_model(attention_bias=has_bias, convolution_bias=has_bias)
    model = checkpoint.family.load_model(checkpoint, 0)
    waveforms = [WAVEFORMS[0], np.tile(WAVEFORMS[2], 7)]  # The second exceeds the stored positions.
    expected = [compute_log_probs(model, [waveform])[0] for waveform in waveforms]
    model.convert_for_inference(dtype)
    for waveform, expected_log_probs in zip(waveforms, expected, strict=True):
        with torch.autocast("cpu", enabled=dtype == "bf16"):
            assert (compute_log_probs(model, [waveform])[0] - expected_log_probs).abs().mean() < 0.04


@needs_fp32
@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is used only with AVX2")
def test_int8_output_is_bit_identical_in_any_pack(load_tiny_model):
    checkpoint, _ = load_tiny_model(hidden_size=128, intermediate_size=256)
    model = checkpoint.family.load_model(checkpoint, 0)
    assert not model.cpu_pack_s
    model.convert_for_inference("int8")
    assert model.cpu_pack_s
    waveforms = [*WAVEFORMS, WAVEFORMS[0][:1600]]
    expected = [compute_log_probs(model, [waveform])[0] for waveform in waveforms]
    torch.testing.assert_close(compute_log_probs(model, waveforms), expected, rtol=0, atol=0)


@needs_fp32
def test_compiled_graphs_serve_every_layer_and_pack(make_trainer, load_tiny_model):
    trainer = make_trainer(load_tiny_model()[0], UTTERANCES)
    steps = [FULL_BATCH, TrainingStep((1,), [0, 2], 0)]
    expected = [compute_loss_and_gradients(trainer, step) for step in steps]
    trainer.model.training_layer = trainer.model.training_layer.compile("aot_eager")
    # The first block's input needs no gradient, which takes a second variant of the first graph.
    with torch._dynamo.config.patch(recompile_limit=2, fail_on_recompile_limit_hit=True):
        actual = [compute_loss_and_gradients(trainer, step) for step in steps]
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(
    ("file_name", "changes", "message"),
    [
        ("preprocessor_config.json", {"hop_length": 320}, "`hop_length` to be 160, found 320"),
        ("preprocessor_config.json", {"feature_size": 128}, "`feature_size` to be 80, found 128"),
        ("config.json", {"encoder_config": None}, "`encoder_config`"),
        ("config.json", {"encoder_config": {"subsampling_conv_stride": 3}}, "`subsampling_conv_stride`"),
        ("config.json", {"encoder_config": {"num_hidden_layers": 1}}, "do not fit"),
    ],
)
def test_an_unsupported_model_is_rejected(tmp_path, file_name, changes, message):
    write_parakeet_model(tmp_path)
    (tmp_path / file_name).write_text(json.dumps(json.loads((tmp_path / file_name).read_text()) | changes))
    with pytest.raises(CheckpointError, match=message):
        (checkpoint := read_checkpoint(tmp_path)).family.check_architecture(checkpoint)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        pytest.param("cpu", torch.bfloat16, marks=needs_fp32),
        pytest.param("cuda", torch.bfloat16, marks=needs_cuda),
        pytest.param("cuda", torch.float16, marks=needs_cuda),
    ],
    ids=str,
)
def test_autocast_agrees_with_upstream(make_trainer, load_tiny_model, monkeypatch, device, dtype):
    monkeypatch.setattr("fl_app.models.ctc_model.choose_compute_dtype", lambda: dtype)
    if device == "cpu":
        monkeypatch.setattr(Pack, "attend_with_bias", attend_as_on_cuda)
    checkpoint, upstream = load_tiny_model()
    trainer = make_trainer(checkpoint, UTTERANCES)

    def extract(waveform):  # The feature extractor of an older transformers needs librosa.
        features = trainer.model._subsampler.compute_log_mel([waveform], np.array([0]), len(waveform) // 160)
        return {"input_features": features[None].cpu(), "attention_mask": torch.ones(1, len(features))}

    expected_loss = backpropagate_upstream(upstream, checkpoint.alphabet, extract)
    torch.testing.assert_close(trainer.compute_gradients(FULL_BATCH).cpu(), expected_loss, rtol=0.02, atol=0)
    parameters = trainer.model.trainable_parameters
    actual = torch.cat([parameter.grad.flatten().cpu() for parameter in parameters.values()])
    expected = torch.cat([upstream.get_parameter(name).grad.flatten() for name in parameters])
    assert (actual - expected).norm() < 0.1 * expected.norm()
