"""A small subword tokenizer with the layout of Parakeet's: <unk> first and the blank last."""

import json
import string

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from fl_app.models.subword_alphabet import SubwordAlphabet, read_subword_alphabet

MERGES = [
    "▁ t",
    "▁t h",
    "▁th e",
    "▁ a",
    "a t",
    "▁ c",
    "▁c at",
    "▁ s",
    "i n",
    "in g",
    "e r",
    "o n",
    "▁ m",
    "n d",
]
MERGED_TOKENS = [merge.replace(" ", "") for merge in MERGES]
TOKENS = ["<unk>", *MERGED_TOKENS, "▁", *string.ascii_lowercase, "'", "<pad>"]
SUBWORDS = SubwordAlphabet(tuple(TOKENS), TOKENS.index("<pad>"), TOKENS.index("▁"))


def write_subword_tokenizer(directory, model_type="bpe"):
    """Write tokenizer.json and tokenizer_config.json, and return their alphabet."""
    if model_type == "bpe":
        token_ids = {token: index for index, token in enumerate(TOKENS[:-1])}
        model = models.BPE(token_ids, [tuple(merge.split()) for merge in MERGES], unk_token="<unk>")
    else:
        model = models.Unigram([(token, -1.0) for token in TOKENS[:-1]], unk_id=0)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>", "<pad>"])
    directory.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(directory / "tokenizer.json"))
    config = {"tokenizer_class": "ParakeetTokenizer", "pad_token": "<pad>", "unk_token": "<unk>"}
    (directory / "tokenizer_config.json").write_text(json.dumps(config))
    return read_subword_alphabet(directory, {"pad_token_id": len(TOKENS) - 1}, len(TOKENS))
