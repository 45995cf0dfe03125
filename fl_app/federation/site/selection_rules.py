"""How a node applies a job's data limits, and how it holds out a validation part."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

from fl_app.corpus.split import compute_stable_hash
from fl_app.corpus.utterance import Utterance
from fl_app.federation.protocol.job import DataLimits
from fl_app.federation.site.selection import (
    MinimumSize,
    SelectionHistory,
    SetKind,
    UtteranceSet,
    round_limits,
)
from fl_app.scoring.suppression import MIN_SPEAKERS
from fl_app.training.examples import Example

# The largest fraction to which the minimum size may raise a small `validation_share`.
_MAX_FRACTION_BY_SPEAKER, _MAX_FRACTION_BY_UTTERANCE = 0.125, 0.25


class Candidate(NamedTuple):
    """A row that a run may use, with its keys in the selection history."""

    key: str
    speaker_key: str
    row: Utterance
    example: Example


@dataclass(frozen=True)
class SelectionRules:
    """Keeps every set of utterances, and its difference from earlier sets, above the minimum size."""

    EXTENDS_TEST: ClassVar[bool] = True  # Whether a derived test part grows to the minimum size.

    secret: bytes
    min_utterances: int
    history: SelectionHistory
    logger: logging.Logger

    def round_limits(self, requested: DataLimits) -> DataLimits | None:
        """Return the limits that replace `requested`, or None if they apply unchanged."""
        return round_limits(requested)

    def can_truncate(self, taken: UtteranceSet, remaining_count: int, minimum: MinimumSize) -> bool:
        """Return whether a duration limit may end the part after `taken`."""
        return remaining_count >= minimum.utterance_count and minimum.is_met_by(taken)

    def restrict(self, candidates: list[Candidate], kind: SetKind, minimum: MinimumSize) -> list[Candidate]:
        """Return the `candidates` that the selection history allows."""
        keys = get_keys(candidates)
        allowed = self.history.select(kind, keys, minimum)
        if dropped_count := len(keys) - len(allowed):
            self.logger.warning(
                "Left out %d of a set of %d %s utterances. A set, and its difference from the sets of "
                "earlier jobs, needs %d utterances (`min_utterances`) of %d speakers.",
                *(dropped_count, len(keys), kind, minimum.utterance_count, minimum.speaker_count),
            )
        return [candidate for candidate in candidates if candidate.key in allowed]

    def hold_out(self, candidates: list[Candidate], fraction: float, minimum: MinimumSize) -> list[Candidate]:
        """Return at least `fraction` of the audio and `minimum`, or nothing if `candidates` are too few.

        Whole speakers are preferred to single utterances. Duplicates of a chosen utterance go with it.
        """
        for groups, limit in (
            (group_by_speaker(candidates), _MAX_FRACTION_BY_SPEAKER),
            (_group_candidates(candidates, by_speaker=False), _MAX_FRACTION_BY_UTTERANCE),
        ):
            chosen = _take_groups(groups, fraction, min(max(2 * fraction, limit), 0.5), minimum)
            if minimum.is_met_by(get_keys(chosen)):
                keys = get_keys(self.restrict(chosen, "training", minimum))
                return [candidate for candidate in candidates if candidate.key in keys]
        return []


class ExactSelectionRules(SelectionRules):
    """The rules of fedasr 0.1, for a run that began under it: the job's limits apply exactly."""

    EXTENDS_TEST = False

    @override
    def round_limits(self, requested: DataLimits) -> None:
        return None

    @override
    def can_truncate(self, taken: UtteranceSet, remaining_count: int, minimum: MinimumSize) -> bool:
        return True

    @override
    def restrict(self, candidates: list[Candidate], kind: SetKind, minimum: MinimumSize) -> list[Candidate]:
        self.history.select(kind, get_keys(candidates), None)  # Later runs are checked against the set.
        return candidates

    @override
    def hold_out(self, candidates: list[Candidate], fraction: float, minimum: MinimumSize) -> list[Candidate]:
        chosen = _take_groups(group_by_speaker(candidates), fraction, 0.5, MinimumSize(1))
        return self.restrict(chosen, "training", minimum)


def get_keys(candidates: Iterable[Candidate]) -> UtteranceSet:
    """Return the speaker key of each of `candidates`, by its utterance key."""
    return {candidate.key: candidate.speaker_key for candidate in candidates}


def group_by_speaker(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Return each speaker's utterances, or single utterances where speakers are few, in a stable order."""
    speakers = {candidate.row.speaker for candidate in candidates} - {""}
    return _group_candidates(candidates, by_speaker=len(speakers) >= MIN_SPEAKERS)


def _group_candidates(candidates: Sequence[Candidate], *, by_speaker: bool) -> list[list[Candidate]]:
    groups = defaultdict(list)
    for candidate in candidates:
        groups[(by_speaker and candidate.row.speaker) or candidate.row.id].append(candidate)
    return [groups[key] for key in sorted(groups, key=lambda key: compute_stable_hash(f"validation:{key}"))]


def _take_groups(
    groups: Sequence[Sequence[Candidate]], fraction: float, max_fraction: float, minimum: MinimumSize
) -> list[Candidate]:
    """Take `groups` in order until `fraction` and `minimum` are met, never exceeding `max_fraction`."""
    durations_s = [sum(candidate.example.clip.duration_s for candidate in group) for group in groups]
    total_s, chosen_s = sum(durations_s), 0.0
    chosen: list[Candidate] = []
    for group, duration_s in zip(groups, durations_s, strict=True):
        if not fraction or (chosen_s >= fraction * total_s and minimum.is_met_by(get_keys(chosen))):
            break
        if chosen_s + duration_s <= max_fraction * total_s:
            chosen += group
            chosen_s += duration_s
    return chosen
