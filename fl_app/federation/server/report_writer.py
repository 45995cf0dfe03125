"""The only code that modifies a run's `Report`. The rest of the server reads it, or calls these methods."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fl_app.federation.protocol import ledger
from fl_app.federation.protocol.membership import SignedMembershipList
from fl_app.federation.protocol.replies import LocalTrainingReply, ModelName, PrepareReply, SignedComparison
from fl_app.federation.protocol.run_record import NodeRecord, PooledRecord, Report, RoundRecord, ScoreRecord

# Identifies a node's exclusion warning in a stored report, so it must not change.
EXCLUSION_PREFIX = "{} cannot take part: "


class ReportWriter:
    """Records results in `report`, which it first extends with the nodes of `membership`."""

    def __init__(
        self, report: Report, directory: Path, membership: SignedMembershipList, initial_weights_hash: str
    ) -> None:
        self.report, self._directory = report, directory
        report.start_weights_hash = initial_weights_hash
        if membership not in report.rolls:
            report.rolls.append(membership)
        for name, member in membership.roll.members.items():
            if member.role != "pooled":
                node = report.nodes.setdefault(name, NodeRecord(role=member.role))
                if "personalised" in report.job.trains:
                    node.models.setdefault("personalised")

    def save(self) -> None:
        """Write report.json, from which the run can resume."""
        self.report.write(self._directory)

    def add_warning(self, warning: str) -> None:
        """Add `warning`, unless the report already has it."""
        if warning not in self.report.warnings:
            self.report.warnings.append(warning)

    def set_exclusion_warning(self, name: str, reason: str | None) -> None:
        """Replace the node's exclusion warning, or remove it. Each missed round keeps its own reason."""
        prefix = EXCLUSION_PREFIX.format(name)
        self.report.warnings = [warning for warning in self.report.warnings if not warning.startswith(prefix)]
        if reason:
            self.add_warning(f"{prefix}{reason}.")

    def record_preparation(self, name: str, reply: PrepareReply) -> None:
        """Record that the node `name` has joined the run."""
        self.set_exclusion_warning(name, None)
        self.report.final_delimiter = reply.final_delimiter
        if (node := self.report.nodes.get(name)) and node.speech != reply.speech:
            node.speech, node.assessed = reply.speech, None  # The comparison's signature covers the summary.

    def record_round(self, record: RoundRecord, warnings: Iterable[str]) -> None:
        """Append a copy of `record`, replacing the provisional record of the same round."""
        self.report.rounds[record.round - 1 :] = [record.model_copy(deep=True)]
        for warning in warnings:
            self.add_warning(warning)

    def abort_round(self, round_number: int) -> None:
        """Mark a committed round as aborted, so that it is trained again."""
        self.report.rounds[round_number - 1].outcome = "spent"

    def record_scores(self, model: ModelName, scores: Mapping[str, ScoreRecord]) -> None:
        """Record each node's score for `model`. A new score invalidates the node's model comparison."""
        for name, score in scores.items():
            if (node := self.report.nodes[name]).models[model] != score:
                node.models[model], node.assessed = score, None

    def record_local_model(
        self, name: str, model: ModelName, reply: LocalTrainingReply, score: ScoreRecord
    ) -> None:
        """Record the site-only or personalised `model` of the site `name`, with its score there."""
        self.record_scores(model, {name: score})
        node = self.report.nodes[name]
        if model == "site":
            node.baseline, node.baseline_hash = reply.effort, reply.weights_hash
        else:
            node.personalised_hash = reply.weights_hash

    def record_cross_scores(self, owner: str, scores: Mapping[str, ScoreRecord]) -> None:
        """Record each node's score for the site-only model of `owner`."""
        for name, score in scores.items():
            self.report.nodes[name].site_models[owner] = score

    def record_pooled_model(self, name: str, reply: LocalTrainingReply) -> None:
        """Record the model that the pooled node `name` trained."""
        self.report.pooled = PooledRecord(
            name=name, train=reply.train, effort=reply.effort, weights_hash=reply.weights_hash
        )

    def record_main_model(self, model_hash: str, new_holders: Iterable[str]) -> None:
        """Record the main model's hash, and the nodes that have just stored it."""
        self.report.model_hash = model_hash
        self.report.holders += new_holders

    def record_completion(self, reasons: Mapping[str, dict[ModelName, str]], waiting_for: list[str]) -> None:
        """Mark the run as finished. `reasons` explains each node's missing scores."""
        for name, node in self.report.nodes.items():
            node.reasons = reasons[name]
        self.report.waiting_for, self.report.finished = waiting_for, True

    def record_comparisons(self, comparisons: Mapping[str, SignedComparison]) -> None:
        """Record each node's signed model comparison."""
        for name, comparison in comparisons.items():
            self.report.nodes[name].assessed = comparison

    def extend_ledger(self) -> None:
        """Add ledger entries for the job and the rounds and, once the run has finished, for the results."""
        ledger.append_entries(self.report, with_results=self.report.finished)

    def record_countersignatures(self, signatures: Mapping[str, str]) -> None:
        """Record each node's signature of the ledger's head."""
        self.report.countersignatures |= signatures
