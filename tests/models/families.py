"""Tiny random models of the w2v-BERT and generic families, saved by transformers itself."""

import json

import torch
import transformers

from fl_app.models.alphabet import Alphabet
from fl_app.models.generic.architectures import ARCHITECTURES
from fl_app.text.character_sets import CHARACTERS_BY_LANGUAGE
from tests.subwords import TOKENS, write_subword_tokenizer
from tests.tiny import NO_REGULARIZATION

SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
CONVOLUTIONS = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
LAYER_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
WAVEFORM = SHAPE | CONVOLUTIONS | NO_REGULARIZATION
SEW = WAVEFORM | {"conv_dim": [16] * 13}
CONFORMER = {"conv_depthwise_kernel_size": 7, "conformer_conv_dropout": 0.0}
W2V_BERT = SHAPE | NO_REGULARIZATION | CONFORMER | {"left_max_position_embeddings": 12}
NO_DROPOUT = {"activation_dropout": 0.0, "attention_dropout": 0.0, "layerdrop": 0.0}
# Variant -> (model type, config).
VARIANTS = {
    "w2v-bert": ("wav2vec2-bert", W2V_BERT),
    "w2v-bert-adapter": ("wav2vec2-bert", W2V_BERT | {"add_adapter": True}),
    "w2v-bert-two-adapters": (
        "wav2vec2-bert",
        W2V_BERT
        | {"add_adapter": True, "num_adapter_layers": 2, "output_hidden_size": 16}
        | {"use_intermediate_ffn_before_adapter": True},
    ),
    "w2v-bert-rotary": ("wav2vec2-bert", W2V_BERT | {"position_embeddings_type": "rotary"}),
    "wav2vec2-adapter": ("wav2vec2", WAVEFORM | LAYER_NORM | {"add_adapter": True, "num_adapter_layers": 1}),
    "wav2vec2-conformer": (
        "wav2vec2-conformer",
        WAVEFORM | CONFORMER | {"position_embeddings_type": "rotary"},
    ),
    "hubert": ("hubert", WAVEFORM),
    "hubert-large": ("hubert", WAVEFORM | LAYER_NORM),
    "wavlm-large": ("wavlm", WAVEFORM | LAYER_NORM),
    "data2vec": ("data2vec-audio", WAVEFORM | {"num_conv_pos_embeddings": 2}),
    "sew": ("sew", SEW),
    "sew-d": ("sew-d", SEW),
    "unispeech": ("unispeech", WAVEFORM | LAYER_NORM),
    "unispeech-sat": ("unispeech-sat", WAVEFORM | LAYER_NORM),
    "omniasr": ("omniasr_ctc", {"audio_config": SHAPE | CONVOLUTIONS | NO_DROPOUT | {"hidden_dropout": 0.0}}),
    "lasr": (
        "lasr_ctc",
        {
            "encoder_config": SHAPE
            | NO_DROPOUT
            | {"dropout": 0.0, "dropout_positions": 0.0, "subsampling_conv_channels": 8}
        },
    ),
}


def is_available(variant):
    """An older transformers lacks some model types."""
    return hasattr(transformers, ARCHITECTURES[VARIANTS[variant][0]].class_name)


def write_variant(directory, variant, **changes):
    """Write a fine-tuned model with its tokenizer and feature extractor, and return `directory`."""
    model_type, settings = VARIANTS[variant]
    architecture = ARCHITECTURES[model_type]
    directory.mkdir(parents=True)
    if architecture.base_prefix:
        tokens = Alphabet().add_characters(CHARACTERS_BY_LANGUAGE["en"]).tokens
        (directory / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
        vocabulary = {"vocab_size": len(tokens)}
    else:
        write_subword_tokenizer(directory)
        vocabulary = {"vocab_size": len(TOKENS), "pad_token_id": len(TOKENS) - 1}
        if model_type == "omniasr_ctc":
            vocabulary |= {"blank_token_id": len(TOKENS) - 1, "pad_token_id": 0}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, **settings | vocabulary | {"ctc_loss_reduction": "sum"} | changes
    )
    model = transformers.AutoModelForCTC.from_config(config)
    with torch.no_grad():  # Norms and biases are initialized to 1 and 0, which would hide swapped tensors.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    getattr(transformers, architecture.extractor_type)().save_pretrained(directory)
    return directory
