"""Starts or resumes a run: the rounds, the baselines, then the signatures. It never imports torch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Literal

from fl_app.errors import RunError
from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.host.config import ServerSettings
from fl_app.federation.host.initial_model import InitialModel
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol import requests
from fl_app.federation.protocol.error_codes import RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.membership import SignedMembershipList
from fl_app.federation.protocol.replies import CountersignReply, DoneReply, ModelName, SignedComparison
from fl_app.federation.protocol.run_record import Report, RoundRecord
from fl_app.federation.protocol.run_status import ProgressEvent, Stage
from fl_app.federation.server import baselines
from fl_app.federation.server.node_registry import NodeRegistry
from fl_app.federation.server.preparation import NodePreparer
from fl_app.federation.server.report_writer import ReportWriter
from fl_app.federation.server.rounds import RoundRunner
from fl_app.federation.server.transport import MembershipChanged, RunPaused, Transport, WaitOptions
from fl_app.models.hashing import hash_checkpoint
from fl_app.text.character_sets import ALPHABET_VERSION
from fl_app.text.normalise import NORMALISER_VERSION


@contextmanager
def _translate_model_errors() -> Iterator[None]:
    try:
        yield
    except RequestRejected as error:
        raise RunError(f"The server cannot use the model (see server.yaml). {error.local_detail}") from error


class Coordinator:
    """Runs `job` on the nodes of `membership`, from the state stored under `settings.state_dir`."""

    def __init__(
        self, job: Job, settings: ServerSettings, membership: SignedMembershipList, transport: Transport
    ) -> None:
        self._job, self._signed_membership, self._membership = job, membership, membership.roll
        self._store = RunStore(settings.state_dir, job.run_id)
        stored = Report.read(self._store.directory)
        stored = stored if stored and stored.has_trained else None
        revision = stored.model_revision if stored else None
        versioned_job = job.with_alphabet_version(stored.alphabet_version if stored else ALPHABET_VERSION)
        with _translate_model_errors():
            self._initial_model = model = InitialModel(versioned_job, settings, revision)
            self._weights = model.load_weights()  # The only model in the server's memory.
        if stored and (stored.job_hash, stored.start_hash) != (job.hash, model.hash):
            raise RunError(
                f"The run {job.run_id} started from a model that differs from the server's current "
                f"{job.model}. Restore that model, or give the job a new `name`."
            )
        self.report = stored or Report(
            run=job.run_id,
            job_hash=job.hash,
            job=job,
            fedasr_version=version("fedasr"),
            normaliser_version=NORMALISER_VERSION,
            alphabet_version=ALPHABET_VERSION,
            start_hash=model.hash,
            model_revision=model.revision,
            nodes={},
        )
        self._writer = ReportWriter(self.report, self._store.directory, membership, model.weights_hash)
        self._registry = NodeRegistry(transport, membership.roll, model.weights_hash)
        self._preparer = NodePreparer(self._registry, self._writer, settings)

    def run(self) -> Report:
        """Do all the remaining work of the run, and return its report."""
        trains = self._job.trains
        self._check_membership()
        self._admit_nodes()
        if "federated" in trains:
            self._train_federated_model()
        if "personalised" in trains:
            baselines.train_personalised_models(self._registry, self._writer)
            self._admit_nodes()
        if "site" in trains:
            baselines.train_site_models(self._registry, self._writer, self._weights)
            self._admit_nodes()
        if "pooled" in trains:
            self._train_pooled_model()
            self._admit_nodes()
        self._record_completion()
        self._collect_signatures()
        nodes, event = self._registry.list_active_nodes("site", "pooled"), ProgressEvent(Stage.FINISHING)
        self._registry.broadcast(nodes, requests.FinishRequest(), DoneReply, WaitOptions(event))
        self._store.delete_checkpoints()
        return self.report

    def _check_membership(self) -> None:
        site_count = len(self._membership.list_nodes("site"))
        if "federated" in self._job.trains and site_count < (quorum := self._job.get_quorum(site_count)):
            raise RunError(f"The job needs {quorum} training sites, and the federation has {site_count}.")
        if set(self._job.trains) == {"pooled"} and not self._membership.list_nodes("pooled"):
            raise RunError("The job trains only the pooled baseline, and the federation has no pooled node.")

    def _admit_nodes(self) -> None:
        if self._registry.transport.has_membership_changed():
            raise MembershipChanged
        self._preparer.admit_nodes()
        self._writer.save()

    def _train_federated_model(self) -> None:
        report, job = self.report, self._job
        self._restore_committed_weights()
        while (committed_count := len(report.committed_rounds)) < job.rounds and not report.has_stopped_early:
            if len(report.rounds) >= job.max_round_number:
                raise RunError(
                    f"Only {committed_count} of {len(report.rounds)} rounds could be committed; the job "
                    f"needs {job.rounds}. Fix the causes in its report, then give the job a new `name`."
                )
            try:
                self._run_round()
            except RunPaused:  # The round lacks its quorum. It has changed nothing, so it can start again.
                if not self._preparer.wait_for_site_approvals():
                    raise
                self._admit_nodes()
                continue
            self._restore_committed_weights()
            if report.has_diverged and not report.has_stopped_early:
                raise RunError(
                    "Two rounds in a row were rolled back, because training diverged. "
                    f"Lower `training.learning_rate`, which is {job.training.learning_rate:g}."
                )
            self._admit_nodes()
        if report.has_stopped_early:
            self._writer.add_warning(
                f"Training stopped after {committed_count} of {job.rounds} rounds, because the "
                "validation loss kept rising. The federated model is that of the last kept round."
            )
        else:  # The nodes scored the last round as the finished model.
            self._writer.record_scores("federated", report.committed_rounds[-1].scores)
        self._distribute_model("federated")

    def _run_round(self) -> None:
        writer = self._writer
        runner = RoundRunner(self._registry, self._signed_membership, self.report, self._weights)

        def save_provisional(record: RoundRecord) -> None:
            writer.record_round(record, runner.warnings)
            writer.save()

        record = runner.run(save_provisional)
        writer.record_round(record, runner.warnings)
        writer.extend_ledger()
        if record.outcome != "kept":
            writer.add_warning(f"Round {record.round} was {record.outcome}.")
            writer.save()
            return
        # The weights are written before the report that names them, so a crash leaves a consistent pair.
        self._store.save_checkpoint(f"weights-{record.round}", self._weights.tensors)
        self._warn_of_empty_hypotheses()
        writer.save()
        recent_names = [f"weights-{recent.round}" for recent in self.report.committed_rounds[-2:]]
        self._store.delete_checkpoints("weights-", keep=recent_names)

    def _warn_of_empty_hypotheses(self) -> None:
        warmup_round_count = math.ceil(self._job.rounds * self._job.training.warmup_share)
        recent_rounds = self.report.committed_rounds[warmup_round_count:][-2:]
        by_round = [[score.empty_share for score in record.scores.values()] for record in recent_rounds]
        if len(by_round) == 2 and all(sum(fractions) > len(fractions) / 2 for fractions in by_round):
            self._writer.add_warning(
                "Most transcripts were empty in two rounds running after warm-up: the model emitted only "
                "blanks. If that lasts, check the learning rate and the language."
            )

    def _restore_committed_weights(self) -> None:
        """Load the last committed round. A round whose checkpoint is lost is aborted and trained again."""
        report, committed = self.report, self.report.committed_rounds
        if self._weights.hash == (committed[-1].weights_hash if committed else report.start_weights_hash):
            return
        del self._weights  # Free the memory before loading.
        for record in reversed(committed):
            if weights := self._load_round_weights(record):
                self._weights = weights
                return
            if report.holders or report.finished:
                raise RunError(
                    "The finished model in the server's state_dir is missing or damaged. "
                    f"Restore runs/{report.run}/models from a backup or from a node."
                )
            self._writer.abort_round(record.round)
            self._writer.add_warning(
                f"The server's checkpoint of round {record.round} was missing or damaged, "
                "so the run went back to the round before it."
            )
        with _translate_model_errors():
            self._weights = self._initial_model.load_weights()

    def _load_round_weights(self, record: RoundRecord) -> FlatWeights | None:
        tensors = self._store.load_checkpoint(f"weights-{record.round}")
        if tensors and (weights := FlatWeights(tensors)).hash == record.weights_hash:
            return weights
        finished = self._store.load_model_weights("federated")
        return finished if finished and finished.hash == record.weights_hash else None

    def _train_pooled_model(self) -> None:
        if stored := self.report.pooled and self._store.load_model_weights("pooled"):
            self._weights = stored
        if stored or baselines.train_pooled_model(self._registry, self._writer, self._weights):
            self._distribute_model("pooled")

    def _distribute_model(self, model: Literal["federated", "pooled"]) -> None:
        """Score `model` where it has no score, and store it: at every host if it is the main model."""
        registry, report, weights = self._registry, self.report, self._weights
        unscored = report.list_unscored(registry.list_active_nodes("site", "dummy"), model)
        scores = registry.score_weights(registry.sync_weights(unscored, weights), model)
        self._writer.record_scores(model, scores)
        self._initial_model.set_final_delimiter(report.final_delimiter)
        with _translate_model_errors():
            self._store.save_model(model, self._initial_model.frozen, weights)
            checkpoint = self._initial_model.to_checkpoint(weights)
        if model == self._job.main_model:
            model_hash = hash_checkpoint(checkpoint)
            nodes = registry.list_active_nodes("site", "dummy", "pooled")
            nodes = registry.sync_weights([name for name in nodes if name not in report.holders], weights)
            options = WaitOptions(ProgressEvent(Stage.STORING_MODEL))
            replies = registry.broadcast(nodes, requests.StoreModelRequest(model=model), DoneReply, options)
            self._writer.record_main_model(model_hash, replies)
        self._writer.save()

    def _record_completion(self) -> None:
        report, trains = self.report, self._job.trains
        reasons = {
            name: {model: self._get_reason(name, model) for model in node.models if not node.models[model]}
            for name, node in report.nodes.items()
        }
        if not any(node.models[model] for node in report.nodes.values() for model in trains):
            causes = sorted(f"{name}: {reasons[name][trains[0]]}." for name in reasons)
            raise RunPaused("No model could be trained and scored. " + " ".join(causes))
        members = [name for name in self._membership.members if name in report.nodes]
        self._writer.record_completion(reasons, list(filter(self._is_incomplete, members)))

    def _is_incomplete(self, name: str) -> bool:
        """Return whether the node lacks the main model, or a score that a resubmission could add."""
        node = self.report.nodes[name]
        obtainable = {"federated", "site", "personalised"} if node.role == "site" else {"federated"}
        if self._membership.list_nodes("pooled"):
            obtainable.add("pooled")
        lacks_score = any(not node.models[model] for model in self._job.trains if model in obtainable)
        return lacks_score or bool(self._job.main_model and name not in self.report.holders)

    def _get_reason(self, name: str, model: ModelName) -> str:
        """Return why the node `name` has no score for `model`."""
        if model != "initial" and model not in self._job.trains:
            return "the job does not train this model"
        if model in ("site", "personalised") and self.report.nodes[name].role == "dummy":
            return "the dummy node trains no model of its own"
        if model == "pooled" and not self.report.pooled:
            if pooled_nodes := self._membership.list_nodes("pooled"):
                return f"{pooled_nodes[0]} trained none: {self._registry.get_failure(pooled_nodes[0])}"
            return "there is no pooled node"
        is_member = name in self._membership.members
        return self._registry.get_failure(name) if is_member else "it has left the federation"

    def _collect_signatures(self) -> None:
        """Collect the nodes' model comparisons, complete the ledger, and have each node countersign it."""
        registry, writer = self._registry, self._writer
        nodes = registry.list_active_nodes("site", "dummy")
        pending = [name for name in nodes if not self.report.nodes[name].assessed]
        options = WaitOptions(ProgressEvent(Stage.COMPARING))
        comparisons = registry.broadcast(pending, requests.CompareRequest(), SignedComparison, options)
        writer.record_comparisons(comparisons)
        writer.extend_ledger()
        writer.save()
        options = WaitOptions(ProgressEvent(Stage.COUNTERSIGNING))
        request = requests.CountersignRequest(report=self.report)
        replies = registry.broadcast(nodes, request, CountersignReply, options)
        writer.record_countersignatures({name: reply.signature for name, reply in replies.items()})
        writer.save()
