"""Which jobs a node has received, its quota of unapproved ones, and its sysadmin's decisions."""

import getpass
import os
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fl_app.common.files import append_line, write_text
from fl_app.common.json_record import read_record
from fl_app.errors import UserError
from fl_app.federation.aggregation.cohort import Cohort
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.federation.site.differencing import SumComposition, compute_composition, list_exposed_sites
from fl_app.federation.site.journal import lock_journal
from fl_app.federation.site.selection import SelectionHistory
from fl_app.text.languages import OTHER_LANGUAGE
from fl_app.training.cache_paths import get_corpus_key

DECISION_LOG = "decisions.jsonl"
# The jobs of a sweep may differ in these keys. The others decide which sums leave, and over which data.
SWEEP_KEYS = {"name", "seed", "rounds", "training", "personalisation"}


class Decision(BaseModel):
    """A sysadmin's approval or rejection of one job."""

    format: Literal[1] = 1
    run: str
    job_hash: str
    approved: bool
    user: str
    time: datetime
    sweep_size: int = 0  # How many further jobs of the same sweep this approval admits.


class JobRecord(BaseModel):
    """What a node stores of each job that it has received."""

    format: Literal[1] = 1
    job: Job
    submitter: str | None
    received_at: datetime
    corpora: set[str]  # Hashes of their paths.
    overlapping_runs: set[str] = set()  # Runs on the same audio, wherever it lay then.
    # The run began under fedasr 0.1, which applied a job's data limits exactly. It keeps that selection.
    uses_exact_limits: bool = False
    is_pending: bool = False
    has_contributed: bool = False  # An update or a model has been produced for the server.
    # The job asks for another part of the corpus than any earlier one, and has been given it.
    requests_new_selection: bool = False
    has_new_selection: bool = False
    compositions: list[SumComposition] = []  # Of each distinct sum that this site uploaded to.
    requested_composition: SumComposition | None = None  # Of the latest sum that it was asked to join.
    decision: Decision | None = None
    sweep_of: str | None = None  # The run whose approval admitted this one.

    def shares_corpus_with(self, other: "JobRecord") -> bool:
        """Return whether the two jobs use the same corpus path or the same audio."""
        return bool(self.corpora & other.corpora) or other.job.run_id in self.overlapping_runs


class JobRegistry:
    """The node's `JobRecord`s. They are part of the journal, so neither a restart nor a purge resets them."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._directory = state_dir / "journal" / "jobs"

    def read(self, run_id: str) -> JobRecord | None:
        """Return the record of `run_id`, or None if the node has not received that job."""
        file = self._directory / f"{run_id}.json"
        return read_record(JobRecord, file) if file.exists() else None

    def read_all(self) -> list[JobRecord]:
        """Return every record, oldest first."""
        records = (read_record(JobRecord, file) for file in self._directory.glob("*.json"))
        return sorted(records, key=lambda record: record.received_at)

    def list_related(self, record: JobRecord) -> list[JobRecord]:
        """Return the other jobs on the corpus of `record` that count towards a quota."""
        return [
            other
            for other in self.read_all()
            if (other.has_contributed or other.has_new_selection)
            and other.job != record.job
            and record.shares_corpus_with(other)
        ]

    def register(
        self, job: Job, settings: SiteSettings, submitter: str | None, *, uses_exact_limits: bool
    ) -> JobRecord:
        """Return the record of `job`, which is created at its first submission.

        `uses_exact_limits` says whether this node prepared the run before it kept such records.
        """
        with lock_journal(self._state_dir):
            record = self.read(job.run_id) or JobRecord(
                job=job,
                submitter=submitter,
                received_at=datetime.now(UTC),
                corpora=set(),
                uses_exact_limits=uses_exact_limits,
            )
            # A run's id holds only 48 bits of the hash, so an author could find two jobs with one id.
            if record.job.hash != job.hash:
                raise RequestRejected(
                    ErrorCode.BAD_REQUEST, f"Another job already has the run id {job.run_id}."
                )
            corpora = {get_corpus_key(corpus.path) for corpus in settings.all_corpora}
            record.corpora = corpora | (record.corpora if record.has_contributed else set())
            self._save_record(record)
        return record

    def admit(
        self,
        job: Job,
        settings: SiteSettings,
        overlapping_runs: Collection[str] = (),
        *,
        contributes: bool = False,
        changes_selection: bool = False,
        cohort: Cohort | None = None,
    ) -> None:
        """Raise `RequestRejected` if `job` was rejected or awaits approval.

        `contributes` charges it to the quota of jobs that send weights. `changes_selection` charges it to
        that of jobs that split the corpus differently, since each split tells their author more. `cohort`
        is that of a sum which the site is about to upload to.
        """
        with lock_journal(self._state_dir):
            if (record := self.read(job.run_id)) is None:
                raise RequestRejected(ErrorCode.NOT_PREPARED)
            if record.decision and not record.decision.approved:
                raise RequestRejected(
                    ErrorCode.REJECTED, f"{record.decision.user} rejected the job {job.hash}."
                )
            stored_record = record.model_copy(deep=True)
            record.overlapping_runs |= set(overlapping_runs)
            record.requests_new_selection |= changes_selection
            if cohort:
                record.requested_composition = compute_composition(cohort)
            if reason := self.explain_approval_need(record, settings):
                record.sweep_of = self._find_sweep(record)
            record.is_pending = bool(reason) and not record.sweep_of
            if not record.is_pending:
                record.has_contributed |= contributes
                record.has_new_selection |= changes_selection
                if record.requested_composition and record.requested_composition not in record.compositions:
                    record.compositions.append(record.requested_composition)
            if record != stored_record:
                self._save_record(record)
        if record.is_pending:
            raise RequestRejected(ErrorCode.APPROVAL, f"{reason} Job {job.hash}: {job.model_dump_json()}")

    def explain_approval_need(self, record: JobRecord, settings: SiteSettings) -> str | None:
        """Return why the job of `record` needs an approval that it lacks, or None."""
        job = record.job
        if record.decision or record.sweep_of or job.hash in settings.approved_jobs:
            return None
        if settings.require_approval:
            return "`require_approval` is true."
        if record.uses_exact_limits:
            return None
        related, quota = self.list_related(record), settings.max_unapproved_jobs
        counts = {}
        if settings.sends_weights(job) and not record.has_contributed:
            counts["trained on this corpus"] = sum(other.has_contributed for other in related)
        if record.requests_new_selection and not record.has_new_selection:
            counts["selected other parts of this corpus"] = sum(other.has_new_selection for other in related)
        for action, count in counts.items():
            if count >= quota:
                return f"{count} jobs have {action}, and `max_unapproved_jobs` is {quota}."
        reason = None if settings.allow_changed_sums else _explain_differencing(record, related)
        return reason or self._explain_language_change(record, related)

    def _explain_language_change(self, record: JobRecord, related: list[JobRecord]) -> str | None:
        """Two lists with a common language can replace this site's data, and leave the others' unchanged."""
        if record.requested_composition is None or record.compositions:
            return None
        history = SelectionHistory(self._state_dir, record.job.run_id)
        for other in related:
            first, second = set(other.job.languages), set(record.job.languages)
            # A corpus that declares no language matches `other` as well as its own.
            if other.compositions and (first & second or OTHER_LANGUAGE in first | second):
                selection = history.by_run.get(other.job.run_id)
                before = sorted((selection and selection.languages) or other.job.languages)
                if (after := history.current.languages) and after != before:
                    return (
                        f"It selects this site's corpora in {', '.join(after)}, and {other.job.run_id} those "
                        f"in {', '.join(before)}, so subtracting the two models would estimate its updates."
                    )
        return None

    def _find_sweep(self, record: JobRecord) -> str | None:
        records = self.read_all()
        for other in records:
            admitted_count = sum(admitted.sweep_of == other.job.run_id for admitted in records)
            if (
                other.decision
                and admitted_count < other.decision.sweep_size
                and other.submitter == record.submitter
                and other.corpora == record.corpora
                and other.job.model_dump(exclude=SWEEP_KEYS) == record.job.model_dump(exclude=SWEEP_KEYS)
            ):
                return other.job.run_id
        return None

    def decide(self, run_id: str, *, approved: bool, sweep_size: int = 0) -> Decision:
        """Log and apply the sysadmin's decision, which replaces any earlier one on `run_id`."""
        with lock_journal(self._state_dir):
            if (record := self.read(run_id)) is None:
                raise UserError(f"This node has received no job {run_id}.")
            decision = Decision(
                run=run_id,
                job_hash=record.job.hash,
                approved=approved,
                user=os.environ.get("SUDO_USER") or getpass.getuser(),
                time=datetime.now(UTC),
                sweep_size=sweep_size,
            )
            append_line(log := self._directory.with_name(DECISION_LOG), decision.model_dump_json())
            self._restore_owner(log)
            record.decision, record.is_pending = decision, False
            self._save_record(record)
        return decision

    def _save_record(self, record: JobRecord) -> None:
        write_text(path := self._directory / f"{record.job.run_id}.json", record.model_dump_json(indent=1))
        self._restore_owner(path)

    def _restore_owner(self, file: Path) -> None:
        """Keep a file that root wrote usable by the site's own user."""
        if os.geteuid() == 0:
            owner = self._directory.stat()
            os.chown(file, owner.st_uid, owner.st_gid)


def _explain_differencing(record: JobRecord, related: list[JobRecord]) -> str | None:
    """Return how the sum that `record` requests could be subtracted from a related job's, or None."""
    if record.requested_composition is None or record.requested_composition in record.compositions:
        return None
    for other in related:
        for composition in other.compositions:
            if sites := list_exposed_sites(composition, record.requested_composition):
                return (
                    f"Its cohort, weights or amounts of training differ from those of {other.job.run_id}, so "
                    f"subtracting the two models would estimate the update of {', '.join(sites)}."
                )
    return None
