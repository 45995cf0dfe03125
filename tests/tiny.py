"""Tiny models and corpora. Each character is synthesized as a tone, which a tiny model can learn."""

import csv

import numpy as np
import soundfile
import torch
from transformers import Wav2Vec2Config, Wav2Vec2ForCTC, Wav2Vec2ForPreTraining

from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import Checkpoint
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE

ARCHITECTURES = {
    "base": {"feat_extract_norm": "group", "do_stable_layer_norm": False, "conv_bias": False},
    "xls-r": {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
}
NO_REGULARIZATION = dict.fromkeys(
    [
        "activation_dropout",
        "attention_dropout",
        "feat_proj_dropout",
        "final_dropout",
        "hidden_dropout",
        "layerdrop",
        "mask_time_prob",
    ],
    0.0,
)
WORDS = ["bad", "cab", "dace", "bed", "ace", "fad", "deaf", "face", "fed", "cafe"]


def build_tiny_config(architecture, **changes):
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "conv_dim": [32] * 7,
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 2,
    }
    return Wav2Vec2Config(**shape | ARCHITECTURES[architecture] | NO_REGULARIZATION | changes)


def build_tiny_checkpoint(architecture="base", **changes):
    """Return a random checkpoint with a CTC head, and the transformers module with the same weights."""
    torch.manual_seed(0)
    alphabet = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE["en"])
    upstream = Wav2Vec2ForCTC(build_tiny_config(architecture, vocab_size=len(alphabet.tokens), **changes))
    with torch.no_grad():  # Norms and biases are initialized to 1 and 0, which would hide swapped tensors.
        for parameter in upstream.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    tensors = {name: tensor.numpy().copy() for name, tensor in upstream.state_dict().items()}
    return Checkpoint(upstream.config.to_dict(), alphabet, True, tensors), upstream


def write_headless_model(directory, **changes):
    """Write a model as XLS-R is published: with pre-training heads, and without a CTC head or vocabulary."""
    torch.manual_seed(0)
    config = build_tiny_config(
        "xls-r", codevector_dim=8, proj_codevector_dim=8, num_codevectors_per_group=4, **changes
    )
    Wav2Vec2ForPreTraining(config).save_pretrained(directory)
    return directory


def synthesize_speech(text, seed=0):
    time = np.arange(1600) / 16000
    tones = [
        np.sin(2 * np.pi * (3500 if c == " " else 300 + 450 * ((ord(c) - 97) % 7)) * time) for c in text + " "
    ]
    waveform = 0.3 * np.concatenate(tones)
    return (waveform + 0.005 * np.random.default_rng(seed).standard_normal(len(waveform))).astype(np.float32)


def write_split(directory, clips, speaker="speaker"):
    """`clips` maps a file name to its text, or to its text and waveform."""
    directory.mkdir(parents=True)
    with (directory / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["file_name", "text", "speaker"])
        for index, (name, clip) in enumerate(clips.items()):
            text, waveform = (clip, synthesize_speech(clip, index)) if isinstance(clip, str) else clip
            if waveform is not None:
                soundfile.write(directory / name, waveform, 16000)
            writer.writerow([name, text, speaker])


def generate_sentences(seed, count):
    rng = np.random.default_rng(seed)
    return {f"{seed}-{index}.wav": " ".join(rng.choice(WORDS, 2)) for index in range(count)}


def write_corpus(directory, seed, train=6, test=3):
    write_split(directory / "train", generate_sentences(seed, train))
    write_split(directory / "test", generate_sentences(seed + 100, test))
    return directory


def move_to_hub_cache(model_directory, cache_directory):
    """Move a model's files into the layout of the hub cache, and return the snapshot's directory."""
    repository = cache_directory / "models--tiny--model"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for index, path in enumerate(sorted(model_directory.iterdir())):
        (snapshot / path.name).symlink_to(path.rename(repository / "blobs" / str(index)))
    return snapshot
