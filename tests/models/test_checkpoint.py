import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer, pipeline

from fl_app.models.checkpoint import read_checkpoint, write_tensors
from fl_app.models.hashing import hash_checkpoint, hash_tensors
from fl_app.models.initialization import initialize_checkpoint
from fl_app.models.model_files import CheckpointError
from fl_app.models.wav2vec2.packed_model import PackedWav2Vec2
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from fl_app.training.inference import transcribe_clips
from fl_app.training.recipe import Recipe
from tests.tiny import build_tiny_checkpoint, synthesize_speech, write_headless_model


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.fixture
def saved_model(tmp_path):
    checkpoint, _ = build_tiny_checkpoint()
    checkpoint.save(tmp_path / "model")
    return checkpoint, tmp_path / "model"


def test_a_saved_model_round_trips_with_its_label_convention(tmp_path):
    checkpoint, _ = build_tiny_checkpoint()
    checkpoint = replace(checkpoint, alphabet=replace(checkpoint.alphabet, final_delimiter=False))
    checkpoint.save(tmp_path)
    loaded = read_checkpoint(tmp_path)
    assert loaded.alphabet == checkpoint.alphabet
    assert hash_tensors(loaded.tensors) == hash_tensors(checkpoint.tensors)


def test_the_transformers_pipeline_gives_the_same_transcript(make_trainer, tmp_path):
    checkpoint, _ = build_tiny_checkpoint("xls-r")
    checkpoint.tensors["lm_head.bias"][1] = -100  # fedasr drops <unk>, but the pipeline prints it.
    checkpoint.save(tmp_path / "model")
    trainer = make_trainer(checkpoint, ["bad cab"])
    [transcript] = transcribe_clips(trainer.model, trainer.cache, [trainer.examples[0].clip], 100)
    upstream = pipeline("automatic-speech-recognition", str(tmp_path / "model"), device="cpu")
    assert transcript and upstream(synthesize_speech("bad cab"))["text"].split() == transcript.split()
    assert len(AutoTokenizer.from_pretrained(tmp_path / "model")) == len(checkpoint.tensors["lm_head.bias"])


def test_old_weight_norm_names_in_a_bin_file_load_with_their_values(saved_model):
    checkpoint, directory = saved_model
    (directory / "model.safetensors").unlink()
    old_tensors = {
        name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): torch.tensor(value)
        for name, value in checkpoint.tensors.items()
    }
    assert any(name.endswith("weight_g") for name in old_tensors)
    torch.save(old_tensors, directory / "pytorch_model.bin")
    assert hash_tensors(read_checkpoint(directory).tensors) == hash_tensors(checkpoint.tensors)


def test_bf16_weights_load(saved_model):
    checkpoint, directory = saved_model
    bf16_tensors = {name: torch.tensor(value).bfloat16() for name, value in checkpoint.tensors.items()}
    save_file(bf16_tensors, directory / "model.safetensors")
    np.testing.assert_array_equal(
        read_checkpoint(directory).tensors["lm_head.weight"], bf16_tensors["lm_head.weight"].float()
    )


def test_a_missing_tensor_is_named_in_the_error():
    checkpoint, _ = build_tiny_checkpoint()
    del checkpoint.tensors["wav2vec2.encoder.layers.1.attention.q_proj.bias"]
    with pytest.raises(CheckpointError, match=r"layers\.1\.attention\.q_proj\.bias"):
        PackedWav2Vec2(checkpoint, "all")


def test_special_tokens_beyond_the_head_are_dropped(saved_model):
    checkpoint, directory = saved_model
    edit_json(directory / "vocab.json", lambda vocab: vocab | {"<s>": len(vocab), "</s>": len(vocab) + 1})
    assert read_checkpoint(directory).alphabet.tokens == checkpoint.alphabet.tokens


@pytest.mark.parametrize("change", [{"é": 30}, {"a": 2}, {"z": 99}])
def test_a_vocabulary_that_does_not_match_the_head_is_rejected(saved_model, change):
    edit_json(saved_model[1] / "vocab.json", lambda vocab: vocab | change)
    with pytest.raises(CheckpointError, match="the head has 30 outputs"):
        read_checkpoint(saved_model[1])


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        *(("config.json", {"pad_token_id": value}, "id of the blank") for value in (None, -1, 30, "0")),
        *(("config.json", {"fedasr_format": value}, "newer fedasr") for value in (2, "2", None)),
        *(
            ("tokenizer_config.json", {"added_tokens_decoder": value}, "damaged")
            for value in (None, {"3": "a"}, {"3": {}}, {"a": {"content": "a"}})
        ),
    ],
)
def test_an_invalid_json_value_is_rejected(saved_model, file, change, message):
    edit_json(saved_model[1] / file, lambda content: content | change)
    with pytest.raises(CheckpointError, match=message):
        read_checkpoint(saved_model[1])


def test_corrupt_weights_and_unsupported_model_types_are_rejected(saved_model):
    (saved_model[1] / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(CheckpointError, match="not a readable weights file"):
        read_checkpoint(saved_model[1])
    edit_json(saved_model[1] / "config.json", lambda config: config | {"model_type": "whisper"})
    with pytest.raises(CheckpointError, match="found `whisper`"):
        read_checkpoint(saved_model[1])


def test_missing_weights_come_from_the_seed_in_every_process(tmp_path):
    headless = write_headless_model(tmp_path)

    def initialize(seed):
        return initialize_checkpoint(read_checkpoint(headless), "abc", Recipe(mask_time_prob=0.1), seed)

    script = (
        "import sys, pathlib; from fl_app.models import checkpoint, hashing, initialization;"
        "from fl_app.training.recipe import Recipe;"
        "model = checkpoint.read_checkpoint(pathlib.Path(sys.argv[1]));"
        "model = initialization.initialize_checkpoint(model, 'abc', Recipe(mask_time_prob=0.1), 7);"
        "print(hashing.hash_checkpoint(model))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, headless], text=True)
    assert output.strip() == hash_checkpoint(initialize(7))
    for name in ("wav2vec2.masked_spec_embed", "lm_head.weight"):
        assert name not in read_checkpoint(headless).tensors
        assert not np.array_equal(initialize(7).tensors[name], initialize(8).tensors[name])


def test_a_trained_head_keeps_its_rows_when_characters_are_added():
    checkpoint, _ = build_tiny_checkpoint()
    initialized = initialize_checkpoint(checkpoint, CHARACTERS_BY_LANGUAGE["de"], Recipe(), 0)
    assert initialized.alphabet.tokens == (*checkpoint.alphabet.tokens, *"äöüß")
    np.testing.assert_array_equal(
        initialized.tensors["lm_head.weight"][:-4], checkpoint.tensors["lm_head.weight"]
    )


def test_a_failed_write_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        write_tensors(tmp_path / "absent" / "model.safetensors", {"a": np.zeros(1)})


def test_a_model_is_always_saved_as_the_same_bytes(tmp_path):
    checkpoint, _ = build_tiny_checkpoint()
    for number in range(12):
        checkpoint.save(tmp_path / str(number))
    assert len({file.read_bytes() for file in tmp_path.glob("*/model.safetensors")}) == 1
