import json
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from fl_app.models.alphabet import UnknownCharacters
from fl_app.models.model_files import CheckpointError
from fl_app.models.subword_alphabet import read_subword_alphabet
from tests.subwords import TOKENS, write_subword_tokenizer

CONFIG = {"pad_token_id": len(TOKENS) - 1}


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
@pytest.mark.parametrize(("characters", "text"), [("ab'", "the cat's sitting"), ("aüß", "the süße cat")])
def test_saved_tokenizer_encodes_and_decodes_alike_in_transformers(tmp_path, model_type, characters, text):
    alphabet = write_subword_tokenizer(tmp_path, model_type).add_characters(characters)
    assert alphabet.tokens[: len(TOKENS)] == tuple(TOKENS)
    for name, content in alphabet.to_json_files().items():
        (tmp_path / name).write_text(json.dumps(content))
    stock = AutoTokenizer.from_pretrained(tmp_path)
    labels = alphabet.encode(text)
    assert labels == stock(text).input_ids and len(labels) < len(text)
    assert (stock.pad_token_id, len(stock)) == (alphabet.blank_id, len(alphabet.tokens))
    frame_ids = [token_id for label in labels for token_id in (label, label, alphabet.blank_id)]
    assert alphabet.decode(alphabet.collapse(frame_ids)) == stock.decode(frame_ids) == text
    restored = read_subword_alphabet(tmp_path, CONFIG, len(alphabet.tokens))
    assert restored == alphabet and restored.to_json_files() == alphabet.to_json_files()


def test_unknown_characters_raise_instead_of_becoming_the_unknown_token(tmp_path):
    alphabet = write_subword_tokenizer(tmp_path)
    assert alphabet.encode("café") == alphabet.encode("cafe") and alphabet.encode("") == []
    with pytest.raises(UnknownCharacters, match=r"^ß$"):
        alphabet.encode("straße")
    with pytest.raises(UnknownCharacters, match=r"^ŀ$"):  # NFKC rewrites it as "l·".
        alphabet.add_characters("ŀ").encode("coŀlegi")


@pytest.mark.parametrize(
    ("content", "config", "output_count", "message"),
    [
        ("{}", CONFIG, len(TOKENS), "missing or empty"),
        ('{"model": 1}', CONFIG, len(TOKENS), "not a valid tokenizer"),
        (None, CONFIG, len(TOKENS) + 1, "each id from 0"),
        (None, {}, len(TOKENS), "pad_token_id"),
    ],
)
def test_unusable_tokenizer_is_rejected(tmp_path, content, config, output_count, message):
    write_subword_tokenizer(tmp_path)
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(CheckpointError, match=message):
        read_subword_alphabet(tmp_path, config, output_count)


def test_encoding_imports_neither_torch_nor_transformers(tmp_path):
    write_subword_tokenizer(tmp_path)
    script = (
        "import pathlib, sys; from fl_app.models.subword_alphabet import read_subword_alphabet;"
        f"read_subword_alphabet(pathlib.Path(sys.argv[1]), {CONFIG}, {len(TOKENS)}).encode('cat');"
        "sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0
