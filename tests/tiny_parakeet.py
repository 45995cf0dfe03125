"""A tiny random Parakeet CTC model with a subword tokenizer."""

import json

import torch
from transformers import ParakeetCTCConfig, ParakeetForCTC

from tests.subwords import write_subword_tokenizer

ENCODER_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "subsampling_conv_channels": 8,
    **dict.fromkeys(("dropout", "activation_dropout", "attention_dropout", "layerdrop"), 0.0),
}


def write_parakeet_model(directory, **changes):
    """Write a model directory, and return the transformers module in evaluation mode."""
    torch.manual_seed(0)
    alphabet = write_subword_tokenizer(directory)
    config = ParakeetCTCConfig(
        encoder_config=ENCODER_CONFIG | changes,
        vocab_size=len(alphabet.tokens),
        pad_token_id=alphabet.blank_id,
        ctc_loss_reduction="sum",
    )
    upstream = ParakeetForCTC(config).eval()
    for tensor in upstream.state_dict().values():  # Constant initial values would hide swapped tensors.
        if tensor.is_floating_point():
            tensor += 0.15 * torch.randn_like(tensor)
    upstream.save_pretrained(directory)
    extractor_config = {"feature_extractor_type": "ParakeetFeatureExtractor"}
    (directory / "preprocessor_config.json").write_text(json.dumps(extractor_config))
    return upstream
