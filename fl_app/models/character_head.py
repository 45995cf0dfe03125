"""The files and tensors that Wav2Vec2 and its relatives share: a linear CTC head over characters.

`base_prefix` is the name of the encoder module in the stock model, such as `wav2vec2` or `hubert`.
"""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fl_app.models.alphabet import Alphabet
from fl_app.models.checkpoint import Checkpoint, Tensors, read_weights, run_torch_module
from fl_app.models.family import Regularization
from fl_app.models.initialization import draw_uniform
from fl_app.models.vocabulary import read_vocabulary

HEAD_WEIGHT, HEAD_BIAS = "lm_head.weight", "lm_head.bias"
_PRETRAINING_PREFIXES = ("quantizer.", "project_q.", "project_hid.")
_DROPOUT_KEYS = [f"{part}_dropout" for part in ("activation", "attention", "feat_proj", "final", "hidden")]


def rename_tensors(tensors: Tensors, base_prefix: str) -> Tensors:
    """Map stored names to those of the CTC model, and drop the pre-training heads."""
    return {
        _rename_tensor(name, base_prefix): tensor
        for name, tensor in tensors.items()
        if not name.startswith(_PRETRAINING_PREFIXES)
    }


def read_character_tokenizer(directory: Path, checkpoint: Checkpoint, detect_blank: bool) -> Checkpoint:
    """Return `checkpoint` with the alphabet of vocab.json, and with the MMS adapter that it selects."""
    vocabulary, tensors = read_vocabulary(directory), checkpoint.tensors
    if language := vocabulary.target_language:
        # An MMS adapter file holds one language's adapter layers and head.
        paths = (directory / f"adapter.{language}{suffix}" for suffix in (".safetensors", ".bin"))
        adapter_tensors = read_weights(list(filter(Path.is_file, paths))[:1])
        tensors = tensors | checkpoint.family.rename_tensors(adapter_tensors)
    alphabet = vocabulary.build_alphabet(checkpoint.config, len(tensors[HEAD_WEIGHT]))
    if detect_blank and vocabulary.is_blank_ambiguous(checkpoint.config):
        blank_id = _detect_blank_id(directory, alphabet, tensors[HEAD_WEIGHT].tobytes())
        alphabet = replace(alphabet, blank_id=blank_id)
    return replace(checkpoint, alphabet=alphabet, tensors=tensors)


def build_tokenizer_files(alphabet: Alphabet) -> dict[str, dict[str, Any]]:
    """Return vocab.json and tokenizer_config.json, by name."""
    tokens, blank = alphabet.tokens, alphabet.tokens[alphabet.blank_id]
    return {
        "vocab.json": {token: index for index, token in enumerate(tokens)},
        "tokenizer_config.json": {
            "tokenizer_class": "Wav2Vec2CTCTokenizer",
            "pad_token": blank,
            "word_delimiter_token": tokens[alphabet.delimiter_id],
            # The tokenizer would otherwise add special tokens for which the head has no output.
            "unk_token": next((token for token in ("<unk>", "[UNK]") if token in tokens), blank),
            "bos_token": "<s>" if "<s>" in tokens else None,
            "eos_token": "</s>" if "</s>" in tokens else None,
        },
    }


def build_waveform_extractor_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return preprocessor_config.json for a model whose input is the waveform."""
    return {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "processor_class": "Wav2Vec2Processor",
        "do_normalize": checkpoint.normalises_audio,
        "return_attention_mask": checkpoint.config.get("feat_extract_norm") == "layer",
        "sampling_rate": 16_000,
    }


def initialize_head(
    checkpoint: Checkpoint,
    rates: Regularization | None,
    seed: int,
    base_prefix: str,
    head_width: int | None = None,
) -> Checkpoint:
    """Implement `ModelFamily.initialize`. `head_width` is the head's input size (default: `hidden_size`)."""
    config = checkpoint.config | (get_config_overrides(rates) if rates else {})
    tensors, width = dict(checkpoint.tensors), checkpoint.config.get("hidden_size", 768)
    weight_name = checkpoint.family.head_weight_name
    bias_name = weight_name.removesuffix("weight") + "bias"
    weight = tensors.get(weight_name, np.empty((0, head_width or width), np.float32))
    bias = tensors.get(bias_name, np.zeros(len(weight), np.float32))
    new_shape = (len(checkpoint.alphabet.tokens) - len(weight), *weight.shape[1:])
    new_rows = (draw_uniform(seed, weight_name, math.prod(new_shape)) - 0.5) / 16
    if bias_name in tensors or weight_name not in tensors:
        tensors[bias_name] = np.concatenate([bias, np.zeros(new_shape[0], np.float32)])
    tensors[weight_name] = np.concatenate([weight, new_rows.reshape(new_shape)])
    # transformers creates this parameter only if masking is enabled.
    embedding_name = f"{base_prefix}.masked_spec_embed"
    if config.get("mask_time_prob", 0.05) > 0 or config.get("mask_feature_prob", 0) > 0:
        tensors.setdefault(embedding_name, draw_uniform(seed, embedding_name, width))
    else:
        tensors.pop(embedding_name, None)
    return replace(checkpoint, config=config, tensors=tensors)


def get_config_overrides(rates: Regularization) -> dict[str, float | bool]:
    """Return the config.json entries that `rates` sets."""
    overrides = {key: getattr(rates, key) for key in ("layerdrop", "mask_time_prob", "mask_feature_prob")}
    overrides |= dict.fromkeys(_DROPOUT_KEYS, rates.dropout)
    if rates.mask_time_prob or rates.mask_feature_prob:
        overrides["apply_spec_augment"] = True
    return {key: value for key, value in overrides.items() if value is not None}


def _rename_tensor(name: str, base_prefix: str) -> str:
    name = name.replace(".weight_g", ".parametrizations.weight.original0")
    name = name.replace(".weight_v", ".parametrizations.weight.original1")
    return name if name.startswith((f"{base_prefix}.", "lm_head.")) else f"{base_prefix}.{name}"


@cache
def _detect_blank_id(directory: Path, alphabet: Alphabet, head_weights: bytes) -> int:
    """`alphabet` and `head_weights` only key the cache, in case the files in `directory` are replaced."""
    output = run_torch_module("fl_app.models.blank_detection", [directory], "cannot run the model")
    return int(output.split()[-1])
