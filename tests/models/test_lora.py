"""Adapters: their initial values, their gradients against PEFT, merging and the export."""

import copy
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from transformers import (
    AutoConfig,
    AutoFeatureExtractor,
    AutoModel,
    AutoModelForCTC,
    SeamlessM4TFeatureExtractor,
    pipeline,
)

from fl_app.models import lora
from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.hashing import hash_checkpoint, hash_tensors
from fl_app.models.initialization import initialize_checkpoint, list_trainable_names
from fl_app.models.lora_linear import LoraLinear
from fl_app.models.model_files import CheckpointError
from fl_app.models.peft_adapter import read_adapter
from fl_app.training.inference import transcribe_clips
from fl_app.training.recipe import Recipe
from tests.models.test_wav2vec2_equivalence import backpropagate_upstream, get_input_values
from tests.tiny import NO_REGULARIZATION, build_tiny_checkpoint, synthesize_speech, write_headless_model
from tests.tiny_parakeet import write_parakeet_model
from tests.training.helpers import (
    FULL_BATCH,
    TEXTS,
    compute_loss_and_gradients,
    needs_cuda,
    needs_fp32,
    train_round,
)


def add_trained_adapters(checkpoint, layers="all", characters=""):
    """Return `checkpoint` with adapters of rank 4 whose B is not zero."""
    checkpoint = initialize_checkpoint(checkpoint, characters, Recipe(lora_rank=4, layers=layers))
    rng = np.random.default_rng(0)
    for name, tensor in checkpoint.tensors.items():
        if name.endswith(lora.B_SUFFIX):
            checkpoint.tensors[name] = 0.05 * rng.standard_normal(tensor.shape, np.float32)
    return checkpoint


def load_peft_model(base_model, directory, **options):
    peft = pytest.importorskip("peft")
    return peft.PeftModel.from_pretrained(base_model, directory / "adapter", torch_device="cpu", **options)


def get_peft_gradients(peft_model):
    return {
        name.removeprefix("base_model.model.").replace(".modules_to_save", "").replace(".default", ""): p.grad
        for name, p in peft_model.named_parameters()
        if p.requires_grad
    }


def test_each_linear_module_of_the_trained_layers_gets_an_adapter_and_nothing_else_trains():
    base, upstream = build_tiny_checkpoint()
    checkpoint = initialize_checkpoint(base, "abc", Recipe(lora_rank=4, layers=2))
    modules = [
        name
        for name, module in upstream.named_modules()
        if isinstance(module, torch.nn.Linear) and (".layers.1." in name or ".layers.2." in name)
    ]
    expected = sorted(module + suffix for module in modules for suffix in (lora.A_SUFFIX, lora.B_SUFFIX))
    assert len(modules) == 12 and list_trainable_names(checkpoint, 2) == expected
    assert hash_checkpoint(checkpoint) == hash_checkpoint(initialize_checkpoint(base))


def test_a_new_or_extended_head_trains(tmp_path):
    headless = read_checkpoint(write_headless_model(tmp_path))
    for base in (headless, build_tiny_checkpoint()[0]):
        names = list_trainable_names(initialize_checkpoint(base, "ä", Recipe(lora_rank=2)), "all")
        assert [name for name in names if not lora.is_adapter_name(name)] == [
            "lm_head.bias",
            "lm_head.weight",
        ]


def test_a_depends_only_on_the_seed_and_has_a_variance_of_one_over_its_inputs():
    base, _ = build_tiny_checkpoint()
    first, repeated, other = (
        initialize_checkpoint(base, "", Recipe(lora_rank=64), seed).tensors for seed in (1, 1, 2)
    )
    name = "wav2vec2.encoder.layers.0.feed_forward.output_dense" + lora.A_SUFFIX
    assert hash_tensors(first) == hash_tensors(repeated) != hash_tensors(other)
    assert first[name].dtype == np.float32 and first[name].var() == pytest.approx(1 / 64, rel=0.05)


@pytest.mark.parametrize("settings", [{"lora_rank": 0}, {"lora_rank": 257}, {"lora_rank": 4, "layers": 0}])
def test_an_unusable_rank_is_rejected(settings):
    with pytest.raises(ValidationError, match="lora_rank"):
        Recipe(**settings)


@needs_fp32
@pytest.mark.parametrize(
    ("architecture", "layers", "characters"), [("base", "all", ""), ("xls-r", 2, ""), ("xls-r", "all", "ä")]
)
def test_loss_and_gradients_equal_peft(make_trainer, tmp_path, architecture, layers, characters):
    base, upstream = build_tiny_checkpoint(architecture)
    checkpoint = add_trained_adapters(base, layers, characters)
    checkpoint.save(tmp_path / "export")
    upstream.lm_head = (
        torch.nn.Linear(32, len(checkpoint.alphabet.tokens)) if characters else upstream.lm_head
    )
    upstream.config.vocab_size = len(checkpoint.alphabet.tokens)
    peft_model = load_peft_model(upstream, tmp_path / "export", is_trainable=True)
    trainer = make_trainer(checkpoint, TEXTS, layers=layers)

    expected_loss = backpropagate_upstream(peft_model, checkpoint.alphabet)
    torch.testing.assert_close(trainer.compute_gradients(FULL_BATCH), expected_loss)
    actual = {name: parameter.grad for name, parameter in trainer.model.trainable_parameters.items()}
    torch.testing.assert_close(actual, get_peft_gradients(peft_model), rtol=1e-3, atol=2e-5)


def write_model(directory, model_type):
    """Write a tiny model of `model_type`: Parakeet with its head, any other without one."""
    if model_type == "parakeet_ctc":
        write_parakeet_model(directory)
        return directory
    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}
    if model_type == "wav2vec2-bert":
        shape |= {"conformer_conv_dropout": 0.0}
        SeamlessM4TFeatureExtractor().save_pretrained(directory)
    else:
        shape |= {"conv_dim": [32] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, ctc_loss_reduction="sum", **shape, **NO_REGULARIZATION)
    AutoModel.from_config(config).save_pretrained(directory)
    return directory


@needs_fp32
@pytest.mark.parametrize("model_type", ["parakeet_ctc", "wav2vec2-bert", "hubert", "wavlm"])
def test_every_family_equals_peft_and_its_merged_export(make_trainer, tmp_path, model_type):
    base_directory, directory = write_model(tmp_path / "base", model_type), tmp_path / "export"
    characters = "" if model_type == "parakeet_ctc" else "abcdef"
    checkpoint = add_trained_adapters(read_checkpoint(base_directory), 2, characters)
    checkpoint.save(directory)
    assert hash_checkpoint(read_checkpoint(directory)) == hash_checkpoint(checkpoint)
    waveform, labels = synthesize_speech("bad cab").repeat(2), checkpoint.alphabet.encode("bad cab")
    trainer = make_trainer(checkpoint, [("bad cab", waveform)], layers=2)
    actual = compute_loss_and_gradients(trainer, replace(FULL_BATCH, indices=[0]))
    loss = actual.pop("loss") * len(labels)

    inputs = AutoFeatureExtractor.from_pretrained(directory)(
        waveform, sampling_rate=16000, return_tensors="pt"
    )
    inputs["labels"] = torch.tensor([labels])
    merged_loss = AutoModelForCTC.from_pretrained(directory)(**inputs).loss
    torch.testing.assert_close(loss, merged_loss, rtol=1e-4, atol=0)
    config = AutoConfig.from_pretrained(directory)
    base_model = AutoModelForCTC.from_pretrained(base_directory, config=config, ignore_mismatched_sizes=True)
    peft_model = load_peft_model(base_model, directory, is_trainable=True).eval()
    if model_type == "wavlm":  # Its attention reads `weight`, which in PEFT excludes an unmerged adapter.
        torch.testing.assert_close(loss, peft_model.merge_and_unload()(**inputs).loss, rtol=1e-4, atol=0)
    else:
        (peft_model(**inputs).loss / len(labels)).backward()
        torch.testing.assert_close(actual, get_peft_gradients(peft_model), rtol=1e-3, atol=5e-5)


def test_training_changes_only_the_adapters_and_shares_the_feature_cache(make_trainer):
    base, _ = build_tiny_checkpoint()
    checkpoint = initialize_checkpoint(base, "", Recipe(lora_rank=4, layers=2))
    initial_hash = hash_tensors(checkpoint.tensors)
    trainer = make_trainer(checkpoint, TEXTS, layers=2, epochs=10, learning_rate=0.01)
    initial_loss = compute_loss_and_gradients(trainer)["loss"]
    train_round(trainer)
    assert compute_loss_and_gradients(trainer)["loss"] < initial_loss - 0.1
    assert hash_tensors(checkpoint.tensors) == initial_hash
    assert trainer.model.prefix_hash == base.family.load_model(base, 2).prefix_hash


def test_the_backward_pass_saves_no_copy_of_the_frozen_weight():
    base_layer = torch.nn.Linear(64, 48).requires_grad_(False)
    layer = LoraLinear(base_layer, torch.randn(2, 64), torch.randn(48, 2))
    layer.lora_A.requires_grad_(), layer.lora_B.requires_grad_()
    x, saved = torch.randn(3, 5, 64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda t: t):
        y = layer(x)
    storages = {tensor.untyped_storage().data_ptr() for tensor in saved if tensor.numel() > 2 * 64}
    assert storages == {x.data_ptr(), base_layer.weight.data_ptr()}
    expected = torch.nn.functional.linear(x, layer.weight, layer.bias)
    torch.testing.assert_close(y, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_gradients_under_autocast_are_close_to_fp32(device):
    torch.manual_seed(0)
    layer = LoraLinear(torch.nn.Linear(64, 48), torch.randn(2, 64) / 8, torch.randn(48, 2)).to(device)
    x = torch.randn(5, 64, device=device)
    inputs = [tensor.requires_grad_() for tensor in (x, layer.lora_A.weight, layer.lora_B.weight)]
    expected = torch.autograd.grad(layer(x).square().mean(), inputs)
    layer.base_layer.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        y = layer(x)
    assert y.dtype == torch.bfloat16
    actual = torch.autograd.grad(y.float().square().mean(), inputs)
    torch.testing.assert_close(actual, expected, rtol=0.05, atol=0.01)


def test_the_merged_weight_is_the_rounded_exact_sum_in_any_order_of_summation():
    rng, order = np.random.default_rng(0), np.arange(lora.MAX_RANK)[::-1]
    shapes = [(3, 5), (lora.MAX_RANK, 5), (3, lora.MAX_RANK)]
    weight, a, b = (rng.standard_normal(shape, np.float32) for shape in shapes)
    merged, reordered = (
        lora.merge_tensor({"m.weight": weight, "m" + lora.A_SUFFIX: x, "m" + lora.B_SUFFIX: y}, "m.weight")
        for x, y in ((a, b), (a[order], b[:, order]))
    )
    assert merged.tobytes() == reordered.tobytes()
    np.testing.assert_allclose(merged, weight + b.astype(float) @ a, atol=3e-5)
    a, b = lora._round_to_fixed_point(a, 0), lora._round_to_fixed_point(b, 1)
    to_fractions = np.vectorize(Fraction)
    assert (to_fractions(b) @ to_fractions(a) == to_fractions(b @ a)).all()


@needs_fp32
def test_the_export_loads_in_the_stock_pipeline_and_in_peft(make_trainer, tmp_path):
    base, upstream = build_tiny_checkpoint("xls-r")
    base.save(tmp_path / "base")
    base = read_checkpoint(tmp_path / "base")
    checkpoint, directory = add_trained_adapters(base), tmp_path / "export"
    checkpoint.save(directory)
    assert hash_checkpoint(read_checkpoint(directory)) == hash_checkpoint(checkpoint) != hash_checkpoint(base)
    adapter_hash = hash_tensors(checkpoint.tensors, list_trainable_names(checkpoint, "all"))
    assert hash_tensors(read_adapter(directory / "adapter")) == adapter_hash

    trainer = make_trainer(checkpoint, TEXTS[:1])
    clips = [trainer.examples[0].clip]
    [expected] = trainer.model.compute_log_probs(trainer.cache.get_features(clips))
    for model in (
        AutoModelForCTC.from_pretrained(directory),
        load_peft_model(copy.deepcopy(upstream), directory),
    ):
        actual = model(get_input_values(0)).logits[0].log_softmax(-1)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    transcribe = pipeline("automatic-speech-recognition", str(directory), device="cpu")
    words = transcribe(synthesize_speech(TEXTS[0]))["text"].replace("<unk>", "").split()
    assert words and [" ".join(words)] == list(transcribe_clips(trainer.model, trainer.cache, clips, 100))


@pytest.mark.parametrize(
    ("file_name", "change", "message"),
    [
        ("adapter_config.json", lambda data: data.replace(b'alpha": 4', b'alpha": 8'), "does not describe"),
        ("adapter_model.safetensors", lambda data: data.replace(b'"F32"', b'"I32"', 1), "expected fp32"),
        ("adapter_model.safetensors", lambda data: data[:-1], "not a readable"),
    ],
)
def test_an_altered_adapter_is_rejected(tmp_path, file_name, change, message):
    add_trained_adapters(build_tiny_checkpoint()[0]).save(tmp_path)
    path = tmp_path / "adapter" / file_name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(CheckpointError, match=message):
        read_adapter(tmp_path / "adapter")


def test_a_later_job_continues_the_same_adapters_and_merges_other_ones():
    trained = add_trained_adapters(build_tiny_checkpoint()[0], characters="ä")
    continued = initialize_checkpoint(trained, "", Recipe(lora_rank=4), 1)
    assert hash_tensors(continued.tensors) == hash_tensors(trained.tensors) and continued.has_new_head
    merged = replace(trained, tensors=lora.merge_adapters(trained.tensors))
    for recipe in (None, Recipe(), Recipe(lora_rank=2), Recipe(lora_rank=4, layers=1)):
        actual, expected = (initialize_checkpoint(model, "", recipe) for model in (trained, merged))
        assert hash_tensors(actual.tensors) == hash_tensors(expected.tensors) and not actual.has_new_head
