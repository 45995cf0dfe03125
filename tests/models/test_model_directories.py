"""Wav2Vec2 directories as transformers and the fairseq converter write them."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2Processor

from fl_app.models.alphabet import Alphabet
from fl_app.models.character_head import HEAD_BIAS
from fl_app.models.checkpoint import read_checkpoint, write_tensors
from fl_app.models.delimiter_detection import detect_final_delimiter
from fl_app.models.hashing import hash_tensors
from fl_app.models.model_files import CheckpointError
from fl_app.models.vocabulary import read_vocabulary
from fl_app.models.wav2vec2.packed_model import PackedWav2Vec2
from fl_app.recognition import open_recogniser, transcribe
from tests.sample_audio import read_probe_clip, write_audio
from tests.tiny import build_tiny_checkpoint


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def number_tokens(tokens):
    return {token: index for index, token in enumerate(tokens)}


@pytest.fixture
def checkpoint(tmp_path):
    checkpoint, _ = build_tiny_checkpoint()
    checkpoint.save(tmp_path)
    return checkpoint


@pytest.mark.parametrize("do_normalize", [True, False])
def test_processor_config_takes_precedence(tmp_path, checkpoint, do_normalize):
    update_json(tmp_path / "preprocessor_config.json", do_normalize=not do_normalize)
    tokenizer = Wav2Vec2CTCTokenizer(tmp_path / "vocab.json")
    Wav2Vec2Processor(Wav2Vec2FeatureExtractor(do_normalize=do_normalize), tokenizer).save_pretrained(
        tmp_path
    )
    assert Wav2Vec2FeatureExtractor.from_pretrained(tmp_path).do_normalize is do_normalize
    loaded = read_checkpoint(tmp_path)
    assert (loaded.normalises_audio, loaded.alphabet) == (do_normalize, checkpoint.alphabet)


@pytest.mark.parametrize("has_index", [True, False])
def test_shards_load_without_variants_and_a_missing_one_is_named(tmp_path, has_index):
    checkpoint, model = build_tiny_checkpoint()
    checkpoint.save(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    write_tensors(tmp_path / "model.fp16.safetensors", {HEAD_BIAS: np.zeros(30, np.float16)})
    if not has_index:
        (tmp_path / "model.safetensors.index.json").unlink()
    assert hash_tensors(read_checkpoint(tmp_path).tensors) == hash_tensors(checkpoint.tensors)
    [shard] = tmp_path.glob("model-00001-*")
    shard.unlink()
    with pytest.raises(CheckpointError, match=f"missing, starting with {shard.name}"):
        read_checkpoint(tmp_path)


def test_target_lang_selects_the_vocabulary_and_the_adapter(tmp_path, checkpoint):
    german_tokens = (*"|abcä", "<unk>", "<pad>")
    vocabularies = {"deu": number_tokens(german_tokens), "eng": number_tokens(checkpoint.alphabet.tokens)}
    (tmp_path / "vocab.json").write_text(json.dumps(vocabularies))
    with pytest.raises(CheckpointError, match=r"\(deu, eng\). Set `target_lang` .* found None"):
        read_checkpoint(tmp_path)
    Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", target_lang="eng").save_pretrained(tmp_path)
    assert read_checkpoint(tmp_path).alphabet == checkpoint.alphabet

    update_json(tmp_path / "tokenizer_config.json", target_lang="deu")
    with pytest.raises(CheckpointError, match="`deu`, is the language of the weights"):
        read_checkpoint(tmp_path)
    head = {name: tensor[:7] + 1 for name, tensor in checkpoint.tensors.items() if name.startswith("lm_head")}
    write_tensors(tmp_path / "adapter.deu.safetensors", head)
    loaded = read_checkpoint(tmp_path)
    assert loaded.alphabet == Alphabet(german_tokens, blank_id=6, delimiter_id=0)
    assert hash_tensors(loaded.tensors) == hash_tensors(checkpoint.tensors | head)


def test_only_language_needs_no_target_lang(tmp_path, checkpoint):
    (tmp_path / "vocab.json").write_text(json.dumps({"eng": number_tokens(checkpoint.alphabet.tokens)}))
    assert read_checkpoint(tmp_path).alphabet == checkpoint.alphabet


def save_converted_model(directory, special_tokens, emitted_token):
    """The files name `<pad>` as the blank, and the model emits `emitted_token` in every frame."""
    checkpoint, _ = build_tiny_checkpoint()
    tokens = (*special_tokens, *checkpoint.alphabet.tokens[2:])
    checkpoint.tensors[HEAD_BIAS][tokens.index(emitted_token)] = 100
    replace(checkpoint, alphabet=Alphabet(tokens, tokens.index("<pad>"))).save(directory)
    config = json.loads((directory / "config.json").read_text())
    del config["fedasr_format"], config["fedasr_final_delimiter"]
    (directory / "config.json").write_text(json.dumps(config))


def test_fairseq_blank_is_detected_and_saved(tmp_path):
    save_converted_model(tmp_path / "source", ("<s>", "<pad>"), "<s>")
    checkpoint = read_checkpoint(tmp_path / "source")
    assert checkpoint.alphabet.blank_id == 0
    checkpoint.save(tmp_path / "saved")
    assert Wav2Vec2CTCTokenizer.from_pretrained(tmp_path / "saved").pad_token_id == 0
    assert read_checkpoint(tmp_path / "saved").alphabet == checkpoint.alphabet


def test_blank_that_contradicts_unambiguous_files_is_rejected(tmp_path):
    save_converted_model(tmp_path, ("<pad>", "<s>"), "<s>")
    message = "emits `<s>` as its CTC blank.* Set `pad_token_id` to 1"
    with pytest.raises(CheckpointError, match=message):
        detect_final_delimiter(PackedWav2Vec2(read_checkpoint(tmp_path), "all"))
    with pytest.raises(CheckpointError, match=message):
        list(transcribe(write_audio(tmp_path / "speech.wav", read_probe_clip()), open_recogniser(tmp_path)))


@pytest.mark.parametrize(
    ("tokens", "pad_token", "config", "expected"),
    [
        (["<pad>", "<s>", "a"], "<pad>", {"pad_token_id": 0}, False),
        (["a", "<s>", "[PAD]"], "[PAD]", {"pad_token_id": 2}, False),
        (["<s>", "<pad>", "a"], "<pad>", {"pad_token_id": 1, "fedasr_format": 1}, False),
        (["<s>", "<pad>", "a"], "<pad>", {"pad_token_id": 1}, True),
        (["<pad>", "<s>", "a"], "<pad>", {"pad_token_id": 1}, True),
        (["a", "<s>", "[PAD]"], {"content": "[PAD]"}, {}, True),
    ],
)
def test_blank_ambiguity(tmp_path, tokens, pad_token, config, expected):
    (tmp_path / "vocab.json").write_text(json.dumps(number_tokens(tokens)))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"pad_token": pad_token}))
    assert read_vocabulary(tmp_path).is_blank_ambiguous(config) is expected


@pytest.mark.parametrize("emitted_id", range(5))
def test_only_a_blank_token_is_inferred_as_the_blank(emitted_id):
    alphabet, generator = Alphabet(("<s>", "<pad>", "|", "<unk>", "a"), blank_id=1), random.Random(0)
    for _ in range(20):
        frame_ids = [emitted_id] * generator.randint(30, 300) + generator.choices([2, 4], k=70) + [0, 1]
        assert alphabet.infer_blank_id(frame_ids) == (0 if emitted_id == 0 else 1)
