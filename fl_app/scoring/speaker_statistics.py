"""Paired confidence intervals over speakers, and the speaker groups that may be published."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from fl_app.scoring.confidence_interval import compute_ratio_interval
from fl_app.scoring.speaker_attributes import Attribute, parse_accent, parse_age_band, parse_gender
from fl_app.scoring.suppression import MIN_CELL_SPEAKERS, MIN_SPEAKERS, select_publishable_cells


class PairedInterval(NamedTuple):
    """A confidence interval of a WER difference, with the type and the count of the resampled units."""

    low: float
    high: float
    unit: Literal["speaker", "utterance"]
    units: int


class SpeakerGroup(NamedTuple):
    """The speakers whose `attribute` has the value `label`."""

    attribute: Attribute
    label: str
    speaker_count: int
    utterance_indices: list[int]


def compute_paired_interval(
    speakers: Sequence[str], error_differences: np.ndarray, word_counts: np.ndarray, level: float = 0.95
) -> PairedInterval | None:
    """Return the interval of one model's WER minus another's. The sequences have one entry per utterance."""
    by_speaker = len(set(speakers) - {""}) >= MIN_SPEAKERS
    # Utterances without a speaker id may all be by one person, so they form one unit.
    units = np.unique(speakers if by_speaker else range(len(speakers)), return_inverse=True)[1]
    errors, words = (np.bincount(units, row).astype(int).tolist() for row in (error_differences, word_counts))
    # With fewer units, the interval would reveal individual counts.
    if len(words) < MIN_CELL_SPEAKERS or not (interval := compute_ratio_interval(errors, words, level=level)):
        return None
    low, high = interval
    return PairedInterval(round(low, 4), round(high, 4), "speaker" if by_speaker else "utterance", len(words))


def find_speaker_groups(
    rows: Sequence[Any], word_counts: np.ndarray, accents: Sequence[str] = ()
) -> list[SpeakerGroup]:
    """Group `rows`, which have a `speaker` and each attribute. Omit groups that isolate a few speakers."""
    parsers: dict[Attribute, Callable[[str], str | None]] = {
        "gender": parse_gender,
        "age": parse_age_band,
        "accent": partial(parse_accent, allowed=accents),
    }
    row_indices = defaultdict(list)
    for index, row in enumerate(rows):
        row_indices[row.speaker].append(index)
    # A speaker without words contributes nothing to a total, and so does not count towards anonymity.
    speakers = {speaker for speaker, indices in row_indices.items() if word_counts[indices].any()}
    cells: dict[tuple[Attribute, str], set[str]] = {}
    for attribute, parse in parsers.items():
        attribute_cells = defaultdict(set)
        for speaker in sorted(speakers - {""}):
            # A speaker with conflicting labels is in no cell, so that no cell has part of a speaker's data.
            labels = set(map(parse, {getattr(rows[index], attribute) for index in row_indices[speaker]}))
            if len(labels := labels - {None}) == 1:
                attribute_cells[attribute, str(labels.pop())].add(speaker)
        cells |= sorted(attribute_cells.items(), key=lambda cell: (-len(cell[1]), cell[0]))
    return [
        SpeakerGroup(*key, len(cells[key]), [index for name in cells[key] for index in row_indices[name]])
        for key in select_publishable_cells(cells, speakers)
    ]
