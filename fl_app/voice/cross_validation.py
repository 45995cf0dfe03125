"""Cross-validation by speaker: nothing that scores or calibrates a trial was fitted on its speakers.

Speakers are assigned to twelve folds, and the folds to thirds. Each third is the reference population of one
set of scorers, so every pair of speakers has a set that has seen neither. That set scores the pair. It also
scores the rest of the other two thirds, and these scores, without the pair's own folds, calibrate the pair.
"""

from collections.abc import Sequence
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from fl_app.errors import UserError
from fl_app.voice.background_model import fit_background
from fl_app.voice.calibration import build_design_matrix, fit_calibration
from fl_app.voice.scorers import VoiceScorer
from fl_app.voice.speakers import ValidationSpeaker
from fl_app.voice.system import FUSED, EnsembleMember
from fl_app.voice.trials import TrialBlock, Trials

MAX_BACKGROUND_SPEAKERS = 60
_FOLD_COUNT, _THIRD_COUNT = 12, 3


class CrossValidationResult(NamedTuple):
    """Each trial's ratios by system or fusion, and the `members` that score new speakers."""

    trials: Trials
    log10_lrs: dict[str, np.ndarray]
    members: list[EnsembleMember]


def list_fusions(systems: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices of every non-empty subset of `systems`, by the subset's name."""
    return {
        FUSED if size == len(systems) else "+".join(systems[index] for index in indices): list(indices)
        for size in range(1, len(systems) + 1)
        for indices in combinations(range(len(systems)), size)
    }


def cross_validate(
    speakers: Sequence[ValidationSpeaker],
    background: Sequence[ValidationSpeaker],
    blocks: Sequence[TrialBlock],
    condition: str,
) -> CrossValidationResult:
    """Score the trials in `blocks`. A non-empty `background` replaces the thirds as reference population."""
    trials = Trials.from_blocks(blocks)
    # Folds are assigned group by group, so that each third resembles the whole.
    speaker_folds = np.argsort(sorted(range(len(speakers)), key=lambda i: speakers[i].group)) % _FOLD_COUNT
    folds = np.sort([speaker_folds[trials.known], speaker_folds[trials.questioned]], axis=0)
    low, high = folds % _THIRD_COUNT
    scoring_thirds = np.where(low == high, (low + 1) % _THIRD_COUNT, _THIRD_COUNT - low - high)
    scoring_thirds *= not background
    fusions = list_fusions(list(speakers[0].sides[0][condition].by_system))
    log10_lrs, members = {name: np.full(len(trials.known), np.nan) for name in fusions}, []
    for third in range(1 if background else _THIRD_COUNT):
        is_reference = (speaker_folds % _THIRD_COUNT == third) & (not background)
        population = (background or list(compress(speakers, is_reference)))[:MAX_BACKGROUND_SPEAKERS]
        scorers = fit_background([[side[condition] for side in speaker.sides] for speaker in population])
        scores = np.vstack([_score_block(scorers, block) for block in blocks])
        designs = {
            name: build_design_matrix(scores[:, indices], trials.known_s, trials.questioned_s)
            for name, indices in fusions.items()
        }
        is_unseen = ~(is_reference[trials.known] | is_reference[trials.questioned] | trials.is_impostor)
        for fold_pair in np.unique(folds[:, scoring_thirds == third], axis=1).T:
            is_held_out = (folds == fold_pair[:, None]).all(0)
            weights = _calibrate(designs, trials, is_unseen & ~np.isin(folds, fold_pair).any(0))
            for name, design in designs.items():
                log10_lrs[name][is_held_out] = design[is_held_out] @ weights[name]
        members.append((scorers, _calibrate({FUSED: designs[FUSED]}, trials, is_unseen)[FUSED]))
    return CrossValidationResult(trials, log10_lrs, members)


def _score_block(scorers: dict[str, VoiceScorer], block: TrialBlock) -> np.ndarray:
    """Return a row for each trial of `block`, and a column for each system."""
    columns = []
    for system, scorer in scorers.items():
        known, questioned = (
            np.array([scorer.compute_vector(clip.get_chunks(system)) for _, clip in side])
            for side in (block.known, block.questioned)
        )
        columns.append((known @ questioned.T).ravel())
    return np.column_stack(columns)


def _calibrate(designs: dict[str, np.ndarray], trials: Trials, mask: np.ndarray) -> dict[str, np.ndarray]:
    selected = trials[mask]
    is_same, speaker_count = selected.is_same, selected.speaker_count
    if is_same.all():
        raise UserError(
            "The corpus has too few speakers of one gender and age group: with a trial's own speakers "
            "held out, no pair is left to calibrate on. Add speakers, or give --background."
        )
    return {name: fit_calibration(design[mask], is_same, speaker_count) for name, design in designs.items()}
