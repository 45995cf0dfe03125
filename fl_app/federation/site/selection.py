"""Chooses the utterances that a node uses, so that no set of jobs can isolate a few of them.

Every count, loss and update that is sent is a sum over a set of utterances, and a job's author can subtract
one job's sums from another's. The node therefore records each set that it has used. Those sets divide its
corpus into blocks: utterances that have always been used together. A new set may split a block only into
parts that both reach the minimum size, so any linear combination of the sums covers whole blocks.
"""

import hashlib
import hmac
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from fl_app.common.files import write_text
from fl_app.common.json_record import read_record
from fl_app.corpus.split import MIN_SPEAKERS_IN_SUM
from fl_app.corpus.utterance import Utterance
from fl_app.federation.protocol.job import DataLimits
from fl_app.scoring.suppression import MIN_SPEAKERS

CLIP_LIMITS_S = (5, 10, 15, 20, 30, 60, 120)
VALIDATION_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

# Utterance key -> speaker key. Both are hashes keyed by the site's secret.
UtteranceSet = dict[str, str]
SetKind = Literal["training", "test"]


def compute_keys(secret: bytes, row: Utterance, audio_hash: str, text: str) -> tuple[str, str]:
    """Return the utterance key and the speaker key of `row`. An unlabelled speaker counts as a new one.

    The normalised `text` is included because the language decides how the few numbers in it are spelt.
    """
    key, speaker_key = (
        hmac.digest(secret, name.encode(errors="backslashreplace"), "sha256")[:10].hex()
        for name in (f"utterance {audio_hash or row.id} {text}", f"speaker {row.speaker}")
    )
    return key, speaker_key if row.speaker else key


def round_limits(requested: DataLimits) -> DataLimits:
    """Return the `requested` data limits, each rounded to the node's grid."""
    fraction = requested.validation_share
    return DataLimits(
        max_train_minutes=_round_minutes(requested.max_train_minutes),
        max_test_minutes=_round_minutes(requested.max_test_minutes),
        max_clip_s=max((s for s in CLIP_LIMITS_S if s <= requested.max_clip_s), default=CLIP_LIMITS_S[0]),
        validation_share=fraction and min(VALIDATION_FRACTIONS, key=lambda x: abs(math.log(fraction / x))),
    )


def _round_minutes(minutes: float | None) -> float | None:
    """Round down to one significant digit, and to no less than one minute."""
    if minutes is None:
        return None
    digits = str(max(int(minutes), 1))
    return float(digits[0].ljust(len(digits), "0"))


@dataclass(frozen=True)
class MinimumSize:
    """The smallest set of utterances whose sum may leave the node."""

    utterance_count: int
    speaker_count: int = 1

    @classmethod
    def from_speakers(cls, utterance_count: int, speakers: Iterable[str]) -> Self:
        """Require several speakers if `speakers`, which has one entry for each row of a part, has enough."""
        counts = Counter(filter(None, speakers))
        outside_largest_two = counts.total() - sum(count for _, count in counts.most_common(2))
        has_enough = len(counts) >= MIN_SPEAKERS and 5 * outside_largest_two >= counts.total()
        return cls(utterance_count, min(MIN_SPEAKERS_IN_SUM, utterance_count) if has_enough else 1)

    def is_met_by(self, utterances: UtteranceSet) -> bool:
        """Return whether `utterances` has enough utterances and enough speakers."""
        if len(utterances) < self.utterance_count:
            return False
        speakers = set()
        for speaker in utterances.values():  # Stops early, since callers test large sets in a loop.
            speakers.add(speaker)
            if len(speakers) >= self.speaker_count:
                return True
        return False

    def describe_conflict(self, kind: SetKind) -> str:
        """Return the local message for a part of which the selection history allows nothing."""
        return (
            f"The {kind} part differs from that of an earlier job by too few utterances to hide them, and "
            f"is too small to leave out {self.utterance_count} (`min_utterances`). Undo the change to the "
            f"corpus or to the job's `data`, or add at least {self.utterance_count} {kind} utterances."
        )


def restrict_to_blocks(
    candidate: UtteranceSet, used_sets: Sequence[UtteranceSet], minimum: MinimumSize
) -> UtteranceSet:
    """Drop utterances from `candidate`, last first, until it splits no block into a part below `minimum`."""
    membership: dict[str, int] = defaultdict(int)
    speakers: UtteranceSet = {}
    for index, used in enumerate(used_sets):
        speakers |= used
        for key in used:
            membership[key] |= 1 << index
    inside: dict[int, UtteranceSet] = defaultdict(dict)
    outside: dict[int, UtteranceSet] = defaultdict(dict)
    for key, speaker in candidate.items():
        inside[membership.get(key, 0)][key] = speaker
    for key in membership.keys() - candidate.keys():
        outside[membership[key]][key] = speakers[key]

    allowed: UtteranceSet = {}
    for block, selected in inside.items():
        remainder = outside[block]
        while remainder and selected and not minimum.is_met_by(remainder):
            remainder.update([selected.popitem()])
        if block:
            is_allowed = not remainder or minimum.is_met_by(selected)
        else:  # Recordings that were added to the corpus must not be lost because they have few speakers.
            is_allowed = len(selected) >= minimum.utterance_count
        if is_allowed:
            allowed |= selected
    if not minimum.is_met_by(allowed):
        return {}
    return {key: speaker for key, speaker in candidate.items() if key in allowed}


def _hash_keys(utterances: UtteranceSet) -> str:
    return hashlib.sha256(" ".join(sorted(utterances)).encode()).hexdigest()


class _StoredSet(BaseModel):
    format: Literal[1] = 1
    utterances: UtteranceSet


class Selection(BaseModel):
    """The sets that one run has used at this node: the hash of each, by the hash of its candidates."""

    format: Literal[1] = 1
    training: dict[str, str] = {}  # Training parts including validation, and validation parts alone.
    test: dict[str, str] = {}
    groups: list[list[str]] = []  # The test utterances of each group of speakers whose counts were sent.
    # The languages of the rows that it read. None for a run from before site.yaml had `language`.
    languages: list[str] | None = None

    def get_hashes(self, *kinds: SetKind) -> set[str]:
        """Return the hashes of the run's sets of the given `kinds`."""
        return {set_hash for kind in kinds for set_hash in getattr(self, kind).values()}


class SelectionHistory:
    """Every run's `Selection`, and each distinct set once. Part of the journal, which is never purged."""

    def __init__(self, state_dir: Path, run_id: str) -> None:
        self._path = state_dir / "journal" / "selections" / f"{run_id}.json"
        files = sorted(self._path.parent.glob("*.json"))
        self.by_run = {file.stem: read_record(Selection, file) for file in files}
        self.current = self.by_run.setdefault(run_id, Selection(languages=[]))
        self._sets: dict[str, UtteranceSet] = {}

    def list_sets(self, kind: SetKind) -> list[UtteranceSet]:
        """Return each distinct set of `kind` that any run has used."""
        hashes = {set_hash for run in self.by_run.values() for set_hash in run.get_hashes(kind)}
        return list(map(self._read_set, sorted(hashes)))

    def list_sent_test_sets(self) -> set[frozenset[str]]:
        """Return the utterance keys of each test set and each speaker group whose totals were sent."""
        groups = (keys for run in self.by_run.values() for keys in run.groups)
        return set(map(frozenset, (*self.list_sets("test"), *groups)))

    def select(self, kind: SetKind, candidate: UtteranceSet, minimum: MinimumSize | None) -> UtteranceSet:
        """Return the part of `candidate` that the run may use, which is the same on every call.

        Without a `minimum` that is all of it. The choice is not persisted until `save`.
        """
        hashes: dict[str, str] = getattr(self.current, kind)
        if (candidate_hash := _hash_keys(candidate)) not in hashes:
            allowed = restrict_to_blocks(candidate, self.list_sets(kind), minimum) if minimum else candidate
            if not allowed:
                return allowed
            hashes[candidate_hash] = _hash_keys(allowed)
            self._sets[hashes[candidate_hash]] = allowed
        return self._read_set(hashes[candidate_hash])

    def select_whole(self, kind: SetKind, candidate: UtteranceSet, minimum: MinimumSize) -> bool:
        """Record `candidate` as a set of the run if the history allows all of it, and return whether so."""
        is_allowed = restrict_to_blocks(candidate, self.list_sets(kind), minimum) == candidate
        return is_allowed and self.select(kind, candidate, None) == candidate

    def has_new_set(self) -> bool:
        """Return whether the run has selected a set that was never saved."""
        return not all(self._locate_set(set_hash).exists() for set_hash in self._sets)

    def save(self) -> None:
        """Write the current run's selection, and any new set."""
        for set_hash, utterances in self._sets.items():
            if not (file := self._locate_set(set_hash)).exists():
                write_text(file, _StoredSet(utterances=utterances).model_dump_json())
        write_text(self._path, self.current.model_dump_json())

    def find_overlapping_runs(self) -> set[str]:
        """Return the ids of the other runs that have used any utterance that this run uses."""
        keys = set[str]().union(*map(self._read_set, self.current.get_hashes("training", "test")))
        overlaps = cache(lambda set_hash: not keys.isdisjoint(self._read_set(set_hash)))
        return {
            run_id
            for run_id, run in self.by_run.items()
            if run is not self.current and any(map(overlaps, run.get_hashes("training", "test")))
        }

    def _locate_set(self, set_hash: str) -> Path:
        return self._path.parent / "sets" / f"{set_hash}.json"

    def _read_set(self, set_hash: str) -> UtteranceSet:
        if set_hash not in self._sets:
            self._sets[set_hash] = read_record(_StoredSet, self._locate_set(set_hash)).utterances
        return self._sets[set_hash]
