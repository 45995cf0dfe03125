"""The tokenizer: one list of tokens defines the output layer, the labels and the CTC decoder."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fl_app.models.model_files import CheckpointError
from fl_app.text.character_sets import map_to_known_characters

BLANK_TOKENS = ("<pad>", "[PAD]", "<s>", "<blank>")  # The names that toolkits give the CTC blank.
_MIN_BLANK_FRACTION = 0.2

WordSpan = tuple[str, int, int]  # Text, first frame, stop frame (exclusive).


class UnknownCharacters(ValueError):
    """A text has characters that the alphabet lacks. The message consists of those characters."""


@dataclass(frozen=True)
class Alphabet:
    """A character tokenizer. The index of a token is its id, and its row in the CTC head."""

    tokens: tuple[str, ...] = ("<pad>", "<unk>", "|")
    blank_id: int = 0
    delimiter_id: int = 2
    # Whether labels end with the word delimiter; None until the checkpoint has been probed.
    final_delimiter: bool | None = True

    @cached_property
    def spellings(self) -> list[str]:
        """The lower-case text of each id. It is empty for the blank and for special tokens such as <unk>."""
        spellings = [token.lower() if len(token) == 1 else "" for token in self.tokens]
        spellings[self.blank_id], spellings[self.delimiter_id] = "", " "
        return spellings

    @cached_property
    def _ids(self) -> dict[str, int]:
        ids = {spelling: index for index, spelling in enumerate(self.spellings) if spelling}
        # If a vocabulary has both cases, normalised text maps to the lower-case token.
        exact_ids = {token: index for index, token in enumerate(self.tokens) if token in ids and token != " "}
        return ids | exact_ids

    @cached_property
    def ids_by_text(self) -> dict[str, list[int]]:
        """The ids of the tokens that spell each text, whether or not they start a word."""
        return {text: [index] for text, index in self._ids.items() if text != " "}

    @cached_property
    def max_token_length(self) -> int:
        """The length of the longest key of `ids_by_text`."""
        return max(map(len, self.ids_by_text), default=0)

    @cached_property
    def _is_word_start(self) -> np.ndarray:
        return np.array([spelling.startswith(" ") for spelling in self.spellings])

    def add_characters(self, characters: str) -> Self:
        """Return a copy with the missing `characters` appended, so that a trained head keeps its ids."""
        existing = [token for token in self.tokens if len(token) == 1]
        has_lower_case = any(token.islower() and len(token.upper()) == 1 for token in existing)
        missing = [character for character in dict.fromkeys(characters) if character not in self._ids]
        if any(map(str.isupper, existing)) and not has_lower_case:
            missing = list(map(to_upper_case, missing))
        return replace(self, tokens=(*self.tokens, *missing))

    def map_characters(self, normalised_text: str) -> str:
        """Replace each letter that the alphabet lacks by its base letter, or raise UnknownCharacters."""
        characters = map_to_known_characters(normalised_text, self._ids)
        if unknown := set(characters) - self._ids.keys():
            raise UnknownCharacters("".join(sorted(unknown)))
        return "".join(characters)

    def encode(self, normalised_text: str) -> list[int]:
        """Return the CTC labels of a transcript, or raise UnknownCharacters."""
        labels = [self._ids[character] for character in self.map_characters(normalised_text)]
        return [*labels, self.delimiter_id] if labels and self.final_delimiter else labels

    def decode(self, labels: Iterable[int]) -> str:
        """Return the text of `labels`. Frame predictions must go through `collapse` first."""
        return " ".join("".join(self.spellings[label] for label in labels).split())

    def collapse(self, frame_ids: Iterable[int]) -> list[int]:
        """Convert frame predictions to labels by the CTC rule: merge repeats, then drop blanks."""
        return [label for label, _ in itertools.groupby(frame_ids) if label != self.blank_id]

    def split_words(self, frame_ids: np.ndarray) -> list[WordSpan]:
        """Return the words of frame predictions, each with the frames from its first token to its last."""
        frames = np.flatnonzero((frame_ids != self.blank_id) & (frame_ids != self.delimiter_id))
        word_numbers = np.cumsum(self._is_word_start[frame_ids] & (np.diff(frame_ids, prepend=-1) != 0))
        words = np.split(frames, np.flatnonzero(np.diff(word_numbers[frames])) + 1) if len(frames) else []
        bounds = ((int(word[0]), int(word[-1]) + 1) for word in words)
        spans = ((self.decode(self.collapse(frame_ids[slice(*pair)].tolist())), *pair) for pair in bounds)
        return [span for span in spans if span[0]]

    def infer_blank_id(self, frame_ids: Iterable[int]) -> int:
        """Return the id that acts as the blank in a model's frame predictions, or `blank_id` if unclear."""
        counts = Counter(frame_ids)
        threshold = max(_MIN_BLANK_FRACTION * counts.total(), 10 * counts[self.blank_id])
        for token_id, count in counts.most_common():
            if count > threshold and self.tokens[token_id] in BLANK_TOKENS:
                return token_id
        return self.blank_id

    def check_blank(self, frame_ids: Iterable[int]) -> None:
        """Raise CheckpointError if the frame predictions use another token as the CTC blank."""
        if (blank_id := self.infer_blank_id(frame_ids)) != self.blank_id:
            raise CheckpointError(
                f"The model emits `{self.tokens[blank_id]}` as its CTC blank, but its files name "
                f"`{self.tokens[self.blank_id]}`. Set `pad_token_id` to {blank_id} in config.json, "
                f"and `pad_token` to `{self.tokens[blank_id]}` in tokenizer_config.json."
            )


def to_upper_case(character: str) -> str:
    """Return the upper case of `character`, unless that is not reversible, as for ß."""
    return character.upper() if character.upper().lower() == character else character
