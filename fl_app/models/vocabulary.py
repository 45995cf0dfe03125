"""Reads the files of a character CTC tokenizer: vocab.json and tokenizer_config.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl_app.models.alphabet import BLANK_TOKENS, Alphabet
from fl_app.models.model_files import CheckpointError, read_json

_MAX_LISTED = 8  # Languages in an error message.


@dataclass(frozen=True)
class Vocabulary:
    """The tokens of a model, before they are checked against its head."""

    directory: Path
    token_ids: dict[str, int]
    pad_token: str | None
    delimiter_token: str | None
    target_language: str | None  # The selected key of a nested (MMS) vocab.json; None for a flat one.

    def is_blank_ambiguous(self, config: dict[str, Any]) -> bool:
        """Return whether the CTC blank could be a token other than `pad_token_id`.

        fairseq trains with id 0, `<s>`, as the blank, and transformers with the pad token. A converted
        checkpoint has the same files whether or not transformers has fine-tuned it since.
        """
        candidate_ids = {0} & {self.token_ids.get(token) for token in BLANK_TOKENS}
        if self.pad_token in self.token_ids:
            candidate_ids.add(self.token_ids[self.pad_token])
        return "fedasr_format" not in config and any(
            token_id != self._get_blank_id(config) for token_id in candidate_ids
        )

    def build_alphabet(self, config: dict[str, Any], output_count: int) -> Alphabet:
        """Return the alphabet of a head with `output_count` outputs, or raise CheckpointError."""
        # Tokenizers often append <s> and </s>, for which the head has no outputs.
        ids = {token: i for token, i in self.token_ids.items() if i < output_count or len(token) == 1}
        if sorted(ids.values()) != list(range(output_count)):
            advice = f" Check that `target_lang`, `{self.target_language}`, is the language of the weights."
            raise CheckpointError(
                f"{self.directory}: the head has {output_count} outputs, so vocab.json must use each id from "
                f"0 to {output_count - 1} once; found {len(ids)} tokens with {len(set(ids.values()))} "
                f"distinct ids.{advice if self.target_language else ''}"
            )
        delimiter = next((token for token in (self.delimiter_token, "|", " ") if token in ids), None)
        if delimiter is None:
            raise CheckpointError(f"{self.directory}: vocab.json has no word delimiter (`|` or a space).")
        if not isinstance(blank_id := self._get_blank_id(config), int) or not 0 <= blank_id < output_count:
            raise CheckpointError(
                f"{self.directory}: expected `pad_token_id` in config.json to be the id of the blank, from 0 "
                f"to {output_count - 1}; found {blank_id!r}."
            )
        tokens = tuple(sorted(ids, key=ids.__getitem__))
        return Alphabet(tokens, blank_id, ids[delimiter], config.get("fedasr_final_delimiter"))

    def _get_blank_id(self, config: dict[str, Any]) -> object:
        # config.json has one `pad_token_id`, but each language of a nested vocabulary has its own.
        if self.target_language and self.pad_token in self.token_ids:
            return self.token_ids[self.pad_token]
        return config.get("pad_token_id", 0)


def read_vocabulary(directory: Path) -> Vocabulary:
    """Read the tokenizer files. `target_lang` selects the language of a nested vocabulary."""
    tokenizer_config = read_json(directory / "tokenizer_config.json")
    try:
        added_ids = {
            entry["content"]: int(token_id)
            for token_id, entry in tokenizer_config.get("added_tokens_decoder", {}).items()
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(
            f"{directory}: `added_tokens_decoder` in tokenizer_config.json is damaged. "
            "Save the tokenizer again."
        ) from error
    added_ids |= read_json(directory / "added_tokens.json")
    token_ids = read_json(directory / "vocab.json")
    target_language = None
    if token_ids and all(isinstance(value, dict) for value in token_ids.values()):
        target_language = _select_language(directory, list(token_ids), tokenizer_config.get("target_lang"))
        token_ids = token_ids[target_language]
        # The added tokens may have been numbered for another language.
        added_ids = {token: index for token, index in added_ids.items() if index not in token_ids.values()}
    token_ids = added_ids | token_ids
    for token, token_id in token_ids.items():
        if not isinstance(token_id, int):
            raise CheckpointError(
                f"{directory}: expected an integer id for {token!r}, found {type(token_id).__name__}."
            )
    pad_token = _get_token(tokenizer_config, "pad_token")
    delimiter_token = _get_token(tokenizer_config, "word_delimiter_token")
    return Vocabulary(directory, token_ids, pad_token, delimiter_token, target_language)


def _get_token(tokenizer_config: dict[str, Any], key: str) -> str | None:
    """transformers writes a special token either as a string or as a serialised AddedToken."""
    value = tokenizer_config.get(key)
    token = value.get("content") if isinstance(value, dict) else value
    return token if isinstance(token, str) else None


def _select_language(directory: Path, languages: list[str], target_lang: object) -> str:
    if target_lang is None and len(languages) == 1:
        return languages[0]
    if not isinstance(target_lang, str) or target_lang not in languages:
        names = ", ".join(languages[:_MAX_LISTED]) + ", ..." * (len(languages) > _MAX_LISTED)
        raise CheckpointError(
            f"{directory}: vocab.json is nested by language ({names}). Set `target_lang` in "
            f"tokenizer_config.json to the language of the weights; found {target_lang!r}."
        )
    return target_lang
