"""A subword vocabulary in SentencePiece notation, as tokenizer.json stores it."""

import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, override

from fl_app.models.alphabet import Alphabet, UnknownCharacters
from fl_app.models.model_files import CheckpointError, read_json

if TYPE_CHECKING:
    from tokenizers import Tokenizer

WORD_START = "▁"
_TOKENIZER_FILE, _CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")


@dataclass(frozen=True)
class SubwordAlphabet(Alphabet):
    """Tokens of any length. A leading `▁` or space starts a word; `delimiter_id` is that character alone.

    Decoding and search need only the tokens. `encode` and `to_json_files` also need the two JSON texts.
    """

    final_delimiter: bool | None = False
    tokenizer_json: str = field(default="", repr=False, compare=False)
    config_json: str = field(default="{}", repr=False, compare=False)

    @cached_property
    @override
    def spellings(self) -> list[str]:
        """The lower-case text of each id, with a leading space if it starts a word."""
        return [
            "" if index == self.blank_id or _SPECIAL_TOKEN.fullmatch(token) else text
            for index, token in enumerate(self.tokens)
            for text in [token.lower().replace(WORD_START, " ")]
        ]

    @cached_property
    @override
    def ids_by_text(self) -> dict[str, list[int]]:
        ids: dict[str, list[int]] = {}
        for index, spelling in enumerate(self.spellings):
            if text := spelling.replace(" ", ""):
                ids.setdefault(text, []).append(index)
        return ids

    @override
    def add_characters(self, characters: str) -> Self:
        if not (
            missing := [character for character in dict.fromkeys(characters) if character not in self._ids]
        ):
            return self
        tokens, content = (*self.tokens, *missing), json.loads(self.tokenizer_json)
        # An added token such as the blank is numbered after the model's tokens, unless the model lists it.
        vocabulary = content["model"]["vocab"]
        if isinstance(vocabulary, dict):
            content["model"]["vocab"] = {token: index for index, token in enumerate(tokens)}
        else:  # A unigram model lists [token, log probability].
            min_score = min(score for _, score in vocabulary)
            vocabulary += [[token, min_score] for token in tokens[len(vocabulary) :]]
        return replace(self, tokens=tokens, tokenizer_json=json.dumps(content))

    @override
    def encode(self, normalised_text: str) -> list[int]:
        text = self.map_characters(normalised_text)
        labels = self._tokenizer.encode(text, add_special_tokens=False).ids
        # The tokenizer may still emit <unk>: for example, its normaliser can rewrite a known character.
        if (decoded := self.decode(labels)) != " ".join(text.split()):
            raise UnknownCharacters("".join(sorted(set(text) - set(decoded) or set(text))))
        return labels

    def to_json_files(self) -> dict[str, dict[str, Any]]:
        """Return the tokenizer's files by name, for transformers."""
        return {_TOKENIZER_FILE: json.loads(self.tokenizer_json), _CONFIG_FILE: json.loads(self.config_json)}

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        return _load_tokenizer(self.tokenizer_json)


def read_subword_alphabet(directory: Path, config: dict[str, Any], output_count: int) -> SubwordAlphabet:
    """Read the alphabet of a head with `output_count` outputs, or raise CheckpointError."""
    path = directory / _TOKENIZER_FILE
    if not (content := read_json(path)):
        raise CheckpointError(f"{path}: missing or empty. Copy or download the model again.")
    tokenizer_json = json.dumps(content)
    try:
        token_ids = _load_tokenizer(tokenizer_json).get_vocab()
    except Exception as error:  # tokenizers raises no more specific type.
        raise CheckpointError(f"{path}: not a valid tokenizer ({error}). Save it again.") from error
    if sorted(token_ids.values()) != list(range(output_count)):
        raise CheckpointError(
            f"{path}: the head has {output_count} outputs, so the tokenizer must use each id from 0 to "
            f"{output_count - 1} once; found {len(token_ids)} tokens."
        )
    if (delimiter_id := token_ids.get(WORD_START, token_ids.get(" "))) is None:
        raise CheckpointError(f"{path}: the vocabulary has no word delimiter (`{WORD_START}` or a space).")
    blank_key = "pad_token_id" if config.get("blank_token_id") is None else "blank_token_id"
    if not isinstance(blank_id := config.get(blank_key), int) or not 0 <= blank_id < output_count:
        raise CheckpointError(
            f"{directory}: expected `{blank_key}` in config.json to be the id of the blank, from 0 to "
            f"{output_count - 1}; found {blank_id!r}."
        )
    tokens = tuple(sorted(token_ids, key=token_ids.__getitem__))
    # A saved model must not reveal the path of the model that it was derived from.
    tokenizer_config = {
        key: value
        for key, value in read_json(directory / _CONFIG_FILE).items()
        if not key.endswith(("name_or_path", "_file"))
    }
    config_json = json.dumps(tokenizer_config | {"pad_token": tokens[blank_id]})
    return SubwordAlphabet(tokens, blank_id, delimiter_id, False, tokenizer_json, config_json)


def _load_tokenizer(tokenizer_json: str) -> "Tokenizer":
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
