"""Signs a node's scores, its model comparison, and the head of the run's ledger."""

from dataclasses import dataclass

from fl_app.federation.host.initial_model import InitialModel
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol import ledger, replies
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import Job, TrainedModelName
from fl_app.federation.protocol.membership import NodeIdentity
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.signatures import sign_message
from fl_app.federation.site.journal import Journal
from fl_app.models.checkpoint import read_checkpoint
from fl_app.models.hashing import hash_checkpoint


@dataclass(frozen=True)
class Attestor:
    """Signs claims about `job` with the key of `identity`."""

    job: Job
    identity: NodeIdentity
    journal: Journal
    store: RunStore

    def sign_scores(
        self, summary: replies.DatasetSummary, counts: replies.EvaluationCounts
    ) -> replies.ScoreReply:
        """Return `counts`, signed together with the test fingerprint in `summary`."""
        claim = ledger.build_score_claim(self.job.hash, self.identity.name, summary.test_fingerprint, counts)
        return replies.ScoreReply(**counts.model_dump(), signature=sign_message(self.identity.key, claim))

    def sign_comparison(
        self, summary: replies.DatasetSummary, comparison: replies.ModelComparison
    ) -> replies.SignedComparison:
        """Return `comparison`, signed together with `summary`."""
        claim = ledger.build_comparison_claim(self.job.hash, self.identity.name, summary, comparison)
        return replies.SignedComparison(findings=comparison, signature=sign_message(self.identity.key, claim))

    def countersign(self, report: Report, initial_model: InitialModel) -> replies.CountersignReply:
        """Check, store and sign `report`. Any ledger that is signed later must extend its ledger."""
        if error := self._find_ledger_error(report) or self._find_model_mismatch(report, initial_model):
            raise RequestRejected(ErrorCode.BAD_LEDGER, error)
        report.write(self.store.directory)
        claim = ledger.build_head_claim(report, self.identity.name)
        return replies.CountersignReply(signature=sign_message(self.identity.key, claim))

    def _find_ledger_error(self, report: Report) -> str | None:
        if report.job != self.job or report.job_hash != self.job.hash:
            return f"Expected a report of the job {self.job.hash}, found one of another job."
        signed_report = Report.read(self.store.directory)
        if signed_report and report.ledger[: len(signed_report.ledger)] != signed_report.ledger:
            return "The ledger does not extend the one that this node signed before."
        listed = {record.round: record for record in report.rounds if self.identity.name in record.roster}
        unmasked = self.journal.list_unmasked_rounds()
        summed = {number for number, record in listed.items() if record.outcome != "spent"}
        if self.job.is_masked and (disputed := (unmasked - listed.keys()) | (summed - unmasked)):
            return f"The report and the journal disagree on this site's part in rounds {sorted(disputed)}."
        return next(ledger.find_errors(report), None)

    def _find_model_mismatch(self, report: Report, initial_model: InitialModel) -> str | None:
        """Scores are signed with a weights hash, so the report must name the right model for each hash."""
        if (report.start_hash, report.start_weights_hash) != (initial_model.hash, initial_model.weights_hash):
            return "The report's initial model differs from this node's."
        name, path = self.identity.name, self.store.find_main_model()
        if name in report.holders and path and hash_checkpoint(read_checkpoint(path)) != report.model_hash:
            return "The report's final model differs from the one that is stored here."
        node = report.nodes.get(name)
        reported_hashes: dict[TrainedModelName, str | None] = (
            {"site": node.baseline_hash, "personalised": node.personalised_hash} if node else {}
        )
        for model, reported_hash in reported_hashes.items():
            weights = self.store.load_model_weights(model) if reported_hash else None
            if weights and weights.hash != reported_hash:
                return f"The report's `{model}` model differs from the one that was trained here."
        return None
