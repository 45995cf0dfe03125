"""Selects, checks and caches the utterances that a node uses in a run."""

import hashlib
import hmac
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fl_app.audio.decoding import MAX_CLIP_S, AudioTooLong, UnreadableAudio
from fl_app.corpus.transcript_cleanup import extract_spoken_text
from fl_app.corpus.utterance import Utterance
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import DataLimits
from fl_app.federation.protocol.replies import DatasetSummary, SplitStatistics, UnusableReason
from fl_app.federation.site.corpus_rows import CorpusErrorMonitor, CorpusRows, sort_for_sequential_reading
from fl_app.federation.site.selection import MinimumSize, SetKind, UtteranceSet, compute_keys
from fl_app.federation.site.selection_rules import Candidate, SelectionRules, get_keys, group_by_speaker
from fl_app.models.alphabet import Alphabet, UnknownCharacters
from fl_app.text.character_sets import count_min_ctc_frames
from fl_app.training.examples import AudioClip, Example
from fl_app.training.feature_cache import FeatureCache, LoadedClip

# A job's clip limit, alphabet and model decide these, so exact counts would describe single utterances.
_JOB_DEPENDENT_REASONS: tuple[UnusableReason, ...] = ("too_long", "too_many_letters", "unknown_letters")


class _UnusableRow(Exception):
    def __init__(self, reason: UnusableReason, detail: object) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason


class PartSize(NamedTuple):
    """The size of one site's training or test part, before and after the selection rules."""

    kind: SetKind
    minimum: MinimumSize
    candidate_count: int
    used_count: int
    conflicts_with_history: bool  # The candidates met `minimum`, but the selection history allowed none.

    def check_minimum(self) -> None:
        """Raise `RequestRejected` if the run would use fewer utterances than `minimum`."""
        min_count = self.minimum.utterance_count
        if self.conflicts_with_history:
            raise RequestRejected(ErrorCode.SELECTION_CONFLICT, self.minimum.describe_conflict(self.kind))
        if self.used_count < min_count:
            raise RequestRejected(
                ErrorCode.MIN_UTTERANCES,
                f"The {self.kind} part has {self.candidate_count} utterances, of which the job could use "
                f"{self.used_count}. It needs {min_count} (`min_utterances`), from at least "
                f"{self.minimum.speaker_count} speakers. Add {self.kind} data.",
            )


@dataclass
class NodeDataset:
    """The examples of a run at one node, and the statistics that may be sent about them."""

    limits: DataLimits | None = None  # Rounded to the node's grid. None where the job's applied exactly.
    min_utterances: int = 1
    train: list[Example] = field(default_factory=list)
    validation: list[Example] = field(default_factory=list)
    test: list[Example] = field(default_factory=list)
    test_rows: list[Utterance] = field(default_factory=list)
    unscorable_rows: list[Utterance] = field(default_factory=list)  # Normalised. Each counts as deletions.
    test_keys: list[str] = field(default_factory=list)  # Of `test_rows`, then of `unscorable_rows`.
    is_validation_reportable: bool = False
    withheld_count: int = 0  # Usable utterances that the selection history excluded.
    speakers: dict[str, set[tuple[Path, str]]] = field(default_factory=lambda: defaultdict(set))  # By part.
    excluded_counts: Counter[UnusableReason] = field(default_factory=Counter)
    unscorable_counts: Counter[UnusableReason] = field(default_factory=Counter)
    train_sizes: list[PartSize] = field(default_factory=list)  # One for each site that the node represents.
    test_sizes: list[PartSize] = field(default_factory=list)

    @property
    def train_statistics(self) -> SplitStatistics:
        counts = self.excluded_counts
        remainders = {reason: counts[reason] % self.min_utterances for reason in _JOB_DEPENDENT_REASONS}
        return self._compute_statistics("train", counts - Counter(remainders))

    def summarise(self, secret: bytes) -> DatasetSummary:
        """Return the summary for the coordinator, with fingerprints keyed by `secret`."""
        training_hashes = {example.clip.audio_hash for example in (*self.train, *self.validation)}
        training_speakers = self.speakers["train"] | self.speakers["validation"]
        return DatasetSummary(
            train=self.train_statistics,
            validation=self._compute_statistics("validation", Counter()),
            test=self._compute_statistics("test", self.unscorable_counts),
            fingerprint=self._compute_fingerprint(secret, self.train, self.validation, self.test),
            test_fingerprint=self._compute_fingerprint(secret, self.test),
            shared_recordings=len(training_hashes & {example.clip.audio_hash for example in self.test}),
            shared_speakers=len(self.speakers["test"] & training_speakers),
            limits=self.limits,
            withheld=math.ceil(self.withheld_count / self.min_utterances) * self.min_utterances,
        )

    def add_speaker(self, part: str, candidate: Candidate) -> None:
        """Count the speaker of `candidate`, if it is labelled, in `part`."""
        if candidate.row.speaker:
            self.speakers[part].add((candidate.example.clip.corpus, candidate.row.speaker))

    def _compute_fingerprint(self, secret: bytes, *parts: Sequence[Example]) -> str:
        digest = hmac.new(secret, repr([row.text for row in self.unscorable_rows]).encode(), hashlib.sha256)
        for index, examples in enumerate(parts):
            for example in examples:
                digest.update(f"{index} {example.clip.audio_hash} {example.text}\n".encode())
        return digest.hexdigest()

    def _compute_statistics(self, part: str, unusable: Counter[UnusableReason]) -> SplitStatistics:
        examples = getattr(self, part)
        seconds = round(sum(example.clip.duration_s for example in examples))
        return SplitStatistics(
            utterances=len(examples), seconds=seconds, unusable=unusable, speakers=len(self.speakers[part])
        )


@dataclass
class DatasetLoader:
    """Builds a `NodeDataset` within `requested_limits`, and adds its features to `cache`."""

    requested_limits: DataLimits
    rules: SelectionRules
    normalise: Callable[[str, str], str]  # Takes a text and its language.
    alphabet: Alphabet
    cache: FeatureCache
    progress: Callable[[float], None]

    def load(self, sites: Sequence[tuple[CorpusRows, CorpusRows]]) -> NodeDataset:
        """Return the dataset for `sites`: the training and test rows of each site that the node has."""
        self._dataset = NodeDataset(self.rules.round_limits(self.requested_limits), self.rules.min_utterances)
        self._limits = self._dataset.limits or self.requested_limits
        self._done_row_count, self._row_count = 0, sum(len(train) + len(test) for train, test in sites)
        self._unscorable_reasons: dict[str, UnusableReason] = {}
        for train_rows, test_rows in sites:
            self._add_training_rows(train_rows)
            if test_rows:
                self._add_test_rows(test_rows)
        return self._dataset

    def _add_training_rows(self, rows: CorpusRows) -> None:
        dataset = self._dataset
        selected, size = self._select(rows, "training", self._limits.max_train_minutes)
        held_out = self.rules.hold_out(selected, self._limits.validation_share, size.minimum)
        dataset.is_validation_reportable = size.minimum.is_met_by(get_keys(held_out))
        held_out_ids = set(map(id, held_out))
        for group in group_by_speaker(selected):
            for candidate in group:
                part = "validation" if id(candidate) in held_out_ids else "train"
                getattr(dataset, part).append(candidate.example)
                dataset.add_speaker(part, candidate)
        dataset.train_sizes.append(size._replace(used_count=len(selected) - len(held_out)))

    def _add_test_rows(self, rows: CorpusRows) -> None:
        dataset = self._dataset
        selected, size = self._select(rows, "test", self._limits.max_test_minutes)
        for candidate in sorted(selected, key=lambda candidate: not candidate.example.clip.frame_count):
            if candidate.example.clip.frame_count:
                dataset.test.append(candidate.example)
                dataset.test_rows.append(candidate.row)
            else:
                dataset.unscorable_counts[self._unscorable_reasons[candidate.key]] += 1
                dataset.unscorable_rows.append(candidate.row._replace(text=candidate.example.text))
            dataset.test_keys.append(candidate.key)
            dataset.add_speaker("test", candidate)
        dataset.test_sizes.append(size._replace(used_count=len(dataset.test)))

    def _select(
        self, rows: CorpusRows, kind: SetKind, max_minutes: float | None
    ) -> tuple[list[Candidate], PartSize]:
        minimum = MinimumSize.from_speakers(self.rules.min_utterances, (row.speaker for _, row in rows))
        candidates = self._read_candidates(rows, kind, 60 * (max_minutes or math.inf), minimum)
        selected = self.rules.restrict(candidates, kind, minimum)
        self._dataset.withheld_count += len(candidates) - len(selected)
        has_conflict = not selected and minimum.is_met_by(get_keys(candidates))
        return selected, PartSize(kind, minimum, len(candidates), len(selected), has_conflict)

    def _read_candidates(
        self, rows: CorpusRows, kind: SetKind, max_s: float, minimum: MinimumSize
    ) -> list[Candidate]:
        """Read `rows` in order up to `max_s` of audio, and further until the rules allow a cut."""
        rows, monitor, total_s = sort_for_sequential_reading(rows, max_s), CorpusErrorMonitor(), 0.0
        candidates: list[Candidate] = []
        usable: UtteranceSet = {}
        read_row = self._read_test_row if kind == "test" else self._read_training_row
        futures = self.cache.prefetch(
            lambda pair: read_row(*pair), rows, lambda pair: pair[1].segment is not None
        )
        for index, ((corpus, row), future) in enumerate(zip(rows, futures, strict=True)):
            try:
                loaded, text = future.result()
            except _UnusableRow as error:
                if kind == "test":
                    candidates.append(self._make_unscorable_candidate(corpus, row, error))
                else:
                    self._exclude_training_row(row, error)
                # A clip over a limit that the job has lowered is not an error in the corpus.
                if error.reason != "too_long" or self._limits.max_clip_s >= DataLimits().max_clip_s:
                    monitor.record_row(corpus, row, str(error))
            else:
                monitor.record_row(corpus, row)
                exceeds_limit = total_s and total_s + loaded.clip.duration_s > max_s
                if exceeds_limit and self.rules.can_truncate(usable, len(rows) - index, minimum):
                    break
                total_s += loaded.clip.duration_s
                self.cache.add(loaded)
                candidates.append(candidate := self._make_candidate(row, Example(loaded.clip, text)))
                usable[candidate.key] = candidate.speaker_key
            done_fraction = min(1, max((index + 1) / len(rows), total_s / max_s))
            self.progress((self._done_row_count + done_fraction * len(rows)) / self._row_count)
        monitor.check_error_rates()
        self.cache.flush()
        self._done_row_count += len(rows)
        return candidates

    def _make_candidate(self, row: Utterance, example: Example) -> Candidate:
        keys = compute_keys(self.rules.secret, row, example.clip.audio_hash, example.text)
        return Candidate(*keys, row, example)

    def _make_unscorable_candidate(self, corpus: Path, row: Utterance, error: _UnusableRow) -> Candidate:
        """Return a candidate whose clip has no frames."""
        self.rules.logger.warning("Scored as deletions: %s in %s (%s)", row.id, row.manifest_position, error)
        text = self.normalise(extract_spoken_text(row), row.language)
        candidate = self._make_candidate(row, Example(AudioClip(row.path, corpus, "", 0, 0), text))
        self._unscorable_reasons[candidate.key] = error.reason
        return candidate

    def _exclude_training_row(self, row: Utterance, error: _UnusableRow) -> None:
        self.rules.logger.warning("Left out of training: %s in %s (%s)", row.id, row.manifest_position, error)
        self._dataset.excluded_counts[error.reason] += 1

    def _read_training_row(self, corpus: Path, row: Utterance) -> tuple[LoadedClip, str]:
        if not (text := self._read_text(row)):
            raise _UnusableRow("empty_text", "the transcript has no words")
        try:
            min_frame_count = count_min_ctc_frames(self.alphabet.encode(text))
        except UnknownCharacters as error:
            raise _UnusableRow("unknown_letters", error) from error
        loaded = self._read_clip(corpus, row, self._limits.max_clip_s)
        if (frame_count := loaded.clip.frame_count) < min_frame_count:
            raise _UnusableRow(
                "too_many_letters", f"the text needs {min_frame_count} frames, the audio has {frame_count}"
            )
        return loaded, text

    def _read_test_row(self, corpus: Path, row: Utterance) -> tuple[LoadedClip, str]:
        text = self._read_text(row)
        return self._read_clip(corpus, row, MAX_CLIP_S), text

    def _read_text(self, row: Utterance) -> str:
        if row.error:
            raise _UnusableRow("unreadable", row.error)
        return self.normalise(extract_spoken_text(row), row.language)

    def _read_clip(self, corpus: Path, row: Utterance, max_s: float) -> LoadedClip:
        try:
            loaded = self.cache.read_clip(corpus, row.path, max_s, row.segment)
        except AudioTooLong as error:
            raise _UnusableRow("too_long", error) from error
        except UnreadableAudio as error:
            raise _UnusableRow("unreadable", error) from error
        if not loaded.clip.frame_count:
            raise _UnusableRow("too_short", f"{loaded.clip.sample_count} samples give no frame")
        return loaded
