"""Pairs known clips with questioned clips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from fl_app.voice.clips import FeatureClip, generate_clips
from fl_app.voice.speakers import FeaturesByCondition, ValidationSpeaker

_MAX_BLOCK_SPEAKERS = 20  # Without a limit, the trials would grow with the square of the speakers.
_QUESTIONED_CLIPS_PER_LENGTH = 3


class Impostor(NamedTuple):
    """An imitation of the speaker at `target_index`."""

    target_index: int
    features: FeaturesByCondition


class TrialBlock(NamedTuple):
    """Every `known` clip is compared with every `questioned` one. Each has its speaker's index."""

    known: list[tuple[int, FeatureClip]]
    questioned: list[tuple[int, FeatureClip]]
    is_impostor: bool = False

    def generate_trials(self) -> Iterator[tuple[object, ...]]:
        """Yield each trial's values, in the order of the fields of `Trials`."""
        sides = (
            [(index, clip.speech_s, clip.length_s, clip.span == slice(None)) for index, clip in side]
            for side in (self.known, self.questioned)
        )
        return ((*known, *questioned, self.is_impostor) for known, questioned in product(*sides))


@dataclass(frozen=True)
class Trials:
    """A table with a row for each trial. `known` and `questioned` are speaker indices."""

    known: np.ndarray
    known_s: np.ndarray
    known_length_s: np.ndarray
    known_is_whole: np.ndarray
    questioned: np.ndarray  # For an impostor, the imitated speaker.
    questioned_s: np.ndarray
    questioned_length_s: np.ndarray
    questioned_is_whole: np.ndarray
    is_impostor: np.ndarray

    @classmethod
    def from_blocks(cls, blocks: Sequence[TrialBlock]) -> Self:
        """Concatenate the trials of `blocks`."""
        tables = (list(map(np.array, zip(*block.generate_trials(), strict=True))) for block in blocks)
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def __getitem__(self, selection: np.ndarray) -> Self:
        return type(self)(*(column[selection] for column in vars(self).values()))

    @property
    def is_same(self) -> np.ndarray:
        return (self.known == self.questioned) & ~self.is_impostor

    @property
    def has_full_known_side(self) -> np.ndarray:
        return self.known_is_whole & ~self.is_impostor

    @property
    def is_full_length(self) -> np.ndarray:
        return self.has_full_known_side & self.questioned_is_whole

    @property
    def speaker_count(self) -> int:
        """The number of speakers with a same-speaker trial."""
        return len(np.unique(self.known[self.is_same]))

    @property
    def pair_count(self) -> int:
        """The number of unordered pairs of different speakers."""
        low, high = np.sort([self.known, self.questioned], axis=0)
        return len(np.unique((low << 32 | high)[low != high]))


def make_trial_blocks(
    speakers: Sequence[ValidationSpeaker], impostors: Sequence[Impostor], condition: str
) -> list[TrialBlock]:
    """Return blocks of `speakers` of one gender and age group, then a block for each of `impostors`."""
    groups, blocks = defaultdict(list), []
    for index, speaker in enumerate(speakers):
        groups[speaker.group].append(index)

    def list_clips(indices: list[int], side: int, count_per_length: int) -> list[tuple[int, FeatureClip]]:
        features = {index: speakers[index].sides[side][condition] for index in indices}
        return [(i, clip) for i in indices for clip in generate_clips(features[i], count_per_length)]

    for group in groups.values():
        block_count = -(-len(group) // _MAX_BLOCK_SPEAKERS)
        for indices in (group[start::block_count] for start in range(block_count)):
            questioned = list_clips(indices, 1, _QUESTIONED_CLIPS_PER_LENGTH)
            blocks.append(TrialBlock(list_clips(indices, 0, 1), questioned))
    for index, features in impostors:
        blocks.append(
            TrialBlock(list_clips([index], 0, 0), [(index, FeatureClip(features[condition]))], True)
        )
    return blocks
