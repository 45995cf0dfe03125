"""The w2v-BERT and generic families equal the stock model run on one utterance at a time."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.generic.architectures import ARCHITECTURES
from fl_app.models.generic.stock_model import split_into_buckets
from fl_app.models.initialization import initialize_checkpoint, list_trainable_names
from fl_app.models.lora import B_SUFFIX, list_adapted_modules, merge_adapters
from fl_app.models.model_files import CheckpointError
from fl_app.models.ops.spec_augment import SpecAugmentMasks
from fl_app.models.w2v_bert.filterbank import Filterbank
from fl_app.training.inference import transcribe_clips
from fl_app.training.recipe import Recipe
from fl_app.training.schedule import TrainingStep
from tests.models.families import VARIANTS, W2V_BERT, WAVEFORM, is_available, write_variant
from tests.tiny import synthesize_speech
from tests.training.helpers import FULL_BATCH, compute_loss_and_gradients, needs_cuda, needs_fp32

TEXTS = ["bad cab", "a", "deaf face fed", "fed ace"]
# Both parities of the number of filterbank windows, and two clips that share a length bucket.
WAVEFORMS = [
    synthesize_speech(text + " " * 3, index)[: -extra or None]
    for index, (text, extra) in enumerate(zip(TEXTS, (0, 160, 320, 480), strict=True))
]
UTTERANCES = list(zip(TEXTS, WAVEFORMS, strict=True))
TUNED_VARIANTS = ["w2v-bert", "w2v-bert-adapter", "w2v-bert-two-adapters"]
ALL_VARIANTS = list(filter(is_available, VARIANTS))


def load_checkpoint(directory, characters="", **recipe):
    """Return the initial model of a job. Its adapters are random, so that A has a gradient too."""
    checkpoint = initialize_checkpoint(read_checkpoint(directory), characters, Recipe(**recipe))
    rng = np.random.default_rng(0)
    adapters = {
        name: 0.1 * rng.standard_normal(tensor.shape, np.float32)
        for name, tensor in checkpoint.tensors.items()
        if name.endswith(B_SUFFIX)
    }
    return replace(checkpoint, tensors=checkpoint.tensors | adapters)


def extract_inputs(directory, waveform):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(directory)
    return extractor(waveform, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)


def backpropagate_stock(model, directory, alphabet):
    labels = [torch.tensor([alphabet.encode(text)]) for text in TEXTS]
    inputs = [extract_inputs(directory, waveform) for waveform in WAVEFORMS]
    loss = sum(model(**item, labels=row).loss for item, row in zip(inputs, labels, strict=True))
    loss = loss / sum(row.numel() for row in labels)
    loss.backward()
    return loss.detach()


def assert_gradients_equal(trainer, expected_loss, get_expected_gradient):
    torch.testing.assert_close(trainer.compute_gradients(FULL_BATCH), expected_loss, rtol=1e-5, atol=1e-5)
    actual = {name: parameter.grad for name, parameter in trainer.model.trainable_parameters.items()}
    expected = {name: get_expected_gradient(name) for name in actual}
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=5e-5)


def drop_attention_mask(module, arguments, keywords):
    return arguments, {key: value for key, value in keywords.items() if key != "attention_mask"}


def test_each_model_type_has_a_variant():
    assert {model_type for model_type, _ in VARIANTS.values()} == set(ARCHITECTURES)


@pytest.mark.parametrize("sample_count", [560, 720, 16000, 16160])
def test_the_filterbank_equals_the_stock_extractor(sample_count):
    waveform = synthesize_speech("deaf face fed")[:sample_count]
    expected = transformers.SeamlessM4TFeatureExtractor()(waveform, sampling_rate=16000, return_tensors="pt")
    actual = Filterbank(torch.device("cpu"))(waveform)
    torch.testing.assert_close(actual, expected.input_features[0], rtol=0, atol=2e-3)


@needs_fp32
@pytest.mark.parametrize(
    ("variant", "layers"),
    [(variant, "all") for variant in ALL_VARIANTS]
    + [(variant, layers) for variant in (*TUNED_VARIANTS[:2], "hubert") for layers in (2, 1, 0)],
)
def test_loss_and_gradients_equal_stock(make_trainer, tmp_path, variant, layers):
    directory = write_variant(tmp_path / "model", variant)
    checkpoint = load_checkpoint(directory, layers=layers)
    stock = transformers.AutoModelForCTC.from_pretrained(directory)
    expected_loss = backpropagate_stock(stock, directory, checkpoint.alphabet)
    trainer = make_trainer(checkpoint, UTTERANCES, layers=layers)
    assert_gradients_equal(trainer, expected_loss, lambda name: stock.get_parameter(name).grad)


@needs_fp32
@pytest.mark.parametrize(
    ("variant", "layers"),
    [(variant, 1) for variant in ALL_VARIANTS] + [("w2v-bert", "all"), ("hubert", "all")],
)
def test_lora_loss_and_gradients_equal_stock(make_trainer, tmp_path, variant, layers):
    """The stock model has the merged weights W + BA, so the chain rule gives the gradients of A and B."""
    checkpoint = load_checkpoint(write_variant(tmp_path / "model", variant), layers=layers, lora_rank=2)
    replace(checkpoint, tensors=merge_adapters(checkpoint.tensors)).save(tmp_path / "merged")
    stock = transformers.AutoModelForCTC.from_pretrained(tmp_path / "merged")
    expected_loss = backpropagate_stock(stock, tmp_path / "merged", checkpoint.alphabet)

    def get_expected_gradient(name):
        module, matrix, _ = name.rsplit(".", 2)
        gradient = stock.get_submodule(module).weight.grad
        a, b = (torch.from_numpy(checkpoint.tensors[f"{module}.lora_{key}.weight"]) for key in "AB")
        return b.T @ gradient if matrix == "lora_A" else gradient @ a.T

    trainer = make_trainer(checkpoint, UTTERANCES, layers=layers, lora_rank=2)
    assert len(trainer.model.trainable_parameters) >= 12
    assert_gradients_equal(trainer, expected_loss, get_expected_gradient)


@needs_fp32
@pytest.mark.parametrize("variant", ["w2v-bert-adapter", "hubert"])
def test_lora_loss_and_gradients_equal_peft(make_trainer, tmp_path, variant):
    peft = pytest.importorskip("peft")
    directory = write_variant(tmp_path / "model", variant)
    checkpoint = load_checkpoint(directory, lora_rank=2)
    adapter = {name: checkpoint.tensors[name] for name in list_trainable_names(checkpoint, "all")}
    stock = transformers.AutoModelForCTC.from_pretrained(directory)
    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=list_adapted_modules(adapter))
    peft.inject_adapter_in_model(config, stock)
    parameters = {name: stock.get_parameter(name.replace(".weight", ".default.weight")) for name in adapter}
    for name, parameter in parameters.items():
        parameter.data.copy_(torch.from_numpy(adapter[name]))
    expected_loss = backpropagate_stock(stock.eval(), directory, checkpoint.alphabet)
    trainer = make_trainer(checkpoint, UTTERANCES, lora_rank=2)
    assert_gradients_equal(trainer, expected_loss, lambda name: parameters[name].grad)


@needs_fp32
@pytest.mark.parametrize("variant", ALL_VARIANTS)
def test_the_export_gives_the_same_words_in_pipeline(make_trainer, tmp_path, variant):
    checkpoint = load_checkpoint(write_variant(tmp_path / "model", variant), "äß", layers=1, lora_rank=2)
    bias_name, alphabet = checkpoint.family.head_weight_name.replace("weight", "bias"), checkpoint.alphabet
    # Only `pipeline` prints tokens such as <unk>.
    is_special = [not text and index != alphabet.blank_id for index, text in enumerate(alphabet.spellings)]
    checkpoint.tensors[bias_name] = checkpoint.tensors[bias_name] - 100 * np.float32(is_special)
    trainer = make_trainer(checkpoint, UTTERANCES, layers=1, lora_rank=2)
    clips = [example.clip for example in trainer.examples]
    transcripts = list(transcribe_clips(trainer.model, trainer.cache, clips, 100))

    replace(checkpoint, tensors=merge_adapters(checkpoint.tensors)).save(tmp_path / "export")
    recognise = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "export"), device="cpu")
    if variant == "omniasr":  # In transformers 5.27 `pipeline` passes an argument that OmniASR rejects.
        recognise.model.register_forward_pre_hook(drop_attention_mask, with_kwargs=True)
    assert all(transcripts)
    assert transcripts == [" ".join(recognise(waveform)["text"].split()) for waveform in WAVEFORMS]
    assert read_checkpoint(tmp_path / "export").to_json_files() == checkpoint.to_json_files()


@needs_fp32
@pytest.mark.parametrize("variant", ALL_VARIANTS)
def test_log_probs_do_not_depend_on_the_batch(tmp_path, variant):
    """Training mode batches as a GPU does. The variants have no dropout."""
    checkpoint = load_checkpoint(write_variant(tmp_path / "model", variant))
    model = checkpoint.family.load_model(checkpoint, 1)
    masks = [SpecAugmentMasks(None, None)] * len(WAVEFORMS)
    batched = model.compute_log_probs(model.compute_pack_features(WAVEFORMS), masks)
    for waveform, actual in zip(WAVEFORMS, batched, strict=True):
        [features] = model.compute_pack_features([waveform])
        [alone] = model.compute_log_probs([features])
        assert features.nbytes == model.count_feature_bytes(len(waveform))
        assert len(actual) == model.count_frames(len(waveform)) >= len(alone) - 1
        assert len(actual) * model.frame_s == pytest.approx(len(waveform) / 16000, abs=0.17)
        torch.testing.assert_close(actual, alone[: len(actual)], rtol=1e-4, atol=1e-4)
    assert model.count_frames(300) == 0


def test_buckets_limit_the_padding():
    assert split_into_buckets([100, 50, 104, 50, 106], 1.05) == [[1, 3], [0, 2], [4]]
    assert split_into_buckets([100, 50, 101, 50], 1) == [[1, 3], [0], [2]]


@needs_fp32
@pytest.mark.parametrize("variant", ["w2v-bert-adapter", "hubert", "wav2vec2-adapter"])
def test_regularization_follows_the_seed_and_survives_recomputation(make_trainer, tmp_path, variant):
    rates = {"dropout": 0.1, "mask_time_prob": 0.3, "mask_feature_prob": 0.2}
    checkpoint = load_checkpoint(write_variant(tmp_path / "model", variant), **rates)
    trainer = make_trainer(checkpoint, [*UTTERANCES[:3], ("a", synthesize_speech("a"))], **rates)
    expected = compute_loss_and_gradients(trainer)
    assert any(name.endswith("masked_spec_embed") and value.any() for name, value in expected.items())
    trainer.budget.recompute = True
    np.random.seed(1)
    torch.testing.assert_close(compute_loss_and_gradients(trainer), expected)
    assert trainer.compute_gradients(TrainingStep((1,), FULL_BATCH.indices, 0)) != expected["loss"]


def test_the_frozen_w2v_bert_layers_key_the_cache(tmp_path):
    checkpoint = load_checkpoint(write_variant(tmp_path / "model", "w2v-bert"))

    def get_prefix_hash(changed_layer):
        name = f"wav2vec2_bert.encoder.layers.{changed_layer}.final_layer_norm.bias"
        changed = replace(checkpoint, tensors=checkpoint.tensors | {name: checkpoint.tensors[name] + 1})
        return checkpoint.family.load_model(changed, 1).prefix_hash

    assert get_prefix_hash(0) != get_prefix_hash(1) == checkpoint.family.load_model(checkpoint, 1).prefix_hash


@needs_fp32
def test_a_truncated_w2v_bert_keeps_its_lowest_layers(tmp_path):
    directory = write_variant(tmp_path / "model", "w2v-bert")
    checkpoint = load_checkpoint(directory, encoder_layers=1, layers=0)
    checkpoint.save(tmp_path / "export")
    assert load_checkpoint(tmp_path / "export", encoder_layers=1).tensors.keys() == checkpoint.tensors.keys()
    stock = transformers.AutoModelForCTC.from_pretrained(directory)
    hidden_states = stock(**extract_inputs(directory, WAVEFORMS[0]), output_hidden_states=True).hidden_states
    model = checkpoint.family.load_model(checkpoint, 0)
    [actual] = model.compute_log_probs(model.compute_features(WAVEFORMS[:1]))
    torch.testing.assert_close(actual, stock.lm_head(hidden_states[1][0]).log_softmax(-1), rtol=0, atol=1e-3)
    with pytest.raises(CheckpointError, match="encoder_layers is 3, but the model has only 2"):
        load_checkpoint(directory, encoder_layers=3)


@needs_fp32
def test_int8_w2v_bert_is_close_to_fp32(tmp_path):
    checkpoint = load_checkpoint(write_variant(tmp_path / "model", "w2v-bert-adapter"))
    model = checkpoint.family.load_model(checkpoint, 0)
    with torch.inference_mode():
        [expected] = model.compute_log_probs(model.compute_features(WAVEFORMS[:1]))
        model.convert_for_inference("int8")
        [actual] = model.compute_log_probs(model.compute_features(WAVEFORMS[:1]))
    assert 0 < (actual - expected).abs().mean() < 0.02


@pytest.mark.parametrize(("model_type", "settings"), [("wav2vec2-bert", W2V_BERT), ("hubert", WAVEFORM)])
def test_a_headless_model_gets_a_head_without_torch(tmp_path, model_type, settings):
    config = transformers.AutoConfig.for_model(model_type, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    script = f"""
import pathlib, sys
sys.modules.update(torch=None, transformers=None)
from fl_app.models import checkpoint, initialization
model = checkpoint.read_checkpoint(pathlib.Path({str(tmp_path)!r}))
model = initialization.initialize_checkpoint(model, "ab")
model.save(pathlib.Path({str(tmp_path / "copy")!r}))
print(*initialization.list_trainable_names(model, 0))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["lm_head.bias", "lm_head.weight"]
    model, info = transformers.AutoModelForCTC.from_pretrained(tmp_path / "copy", output_loading_info=True)
    assert model.lm_head.out_features == 5 and not any(info.values())


def edit_json(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("variant", "file_name", "changes", "message"),
    [
        ("hubert", "config.json", {"auto_map": {"AutoModelForCTC": "custom.Model"}}, "its own Python code"),
        ("hubert", "preprocessor_config.json", {"sampling_rate": 8000}, "to be 16000, found 8000"),
        ("hubert", "config.json", {"intermediate_size": 8}, "do not fit"),
        ("w2v-bert", "preprocessor_config.json", {"stride": 3}, "`stride` to be 2, found 3"),
        ("w2v-bert", "config.json", {"add_adapter": True}, "do not fit"),
    ],
)
def test_an_unusable_model_is_rejected(tmp_path, variant, file_name, changes, message):
    edit_json(write_variant(tmp_path / "model", variant) / file_name, changes)
    with pytest.raises(CheckpointError, match=message):
        checkpoint = load_checkpoint(tmp_path / "model")
        checkpoint.family.check_architecture(checkpoint)


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_an_attention_kernel_in_the_config_is_ignored(tmp_path, key):
    edit_json(write_variant(tmp_path / "model", "hubert") / "config.json", {key: "unknown_kernel"})
    checkpoint = load_checkpoint(tmp_path / "model")
    assert checkpoint.family.load_model(checkpoint, 0)._module.config._attn_implementation == "sdpa"


@needs_cuda
@pytest.mark.parametrize("lora_rank", [None, 2])
@pytest.mark.parametrize("variant", [*TUNED_VARIANTS[:2], "hubert", "hubert-large", "wavlm-large"])
def test_cuda_is_close_to_stock_on_the_cpu(make_trainer, tmp_path, variant, lora_rank):
    checkpoint = load_checkpoint(write_variant(tmp_path / "model", variant), layers=1, lora_rank=lora_rank)
    replace(checkpoint, tensors=merge_adapters(checkpoint.tensors)).save(tmp_path / "merged")
    stock = transformers.AutoModelForCTC.from_pretrained(tmp_path / "merged")
    expected_loss = backpropagate_stock(stock, tmp_path / "merged", checkpoint.alphabet)
    results = compute_loss_and_gradients(make_trainer(checkpoint, UTTERANCES, layers=1, lora_rank=lora_rank))
    assert results.pop("loss").item() == pytest.approx(expected_loss.item(), rel=0.03)
    actual = torch.cat([gradient.flatten().cpu() for gradient in results.values()])
    assert actual.isfinite().all() and actual.any()
    if not lora_rank:
        expected = torch.cat([stock.get_parameter(name).grad.flatten() for name in results])
        assert torch.cosine_similarity(actual, expected, 0) > 0.99
