"""One round of federated averaging, on the coordinator's side."""

import itertools
import time
from collections.abc import Callable

import numpy as np

from fl_app.federation.aggregation.cohort import Cohort
from fl_app.federation.aggregation.flat_weights import FlatWeights, get_chunk_bytes, parse_chunk
from fl_app.federation.aggregation.masking import remove_self_masks
from fl_app.federation.protocol.cohort import find_statement_error
from fl_app.federation.protocol.membership import SignedMembershipList
from fl_app.federation.protocol.replies import TrainReply, UnmaskReply, UploadReply
from fl_app.federation.protocol.requests import ApplyRequest, TrainRequest, UnmaskRequest, UploadRequest
from fl_app.federation.protocol.run_record import ContributorRecord, Report, RoundRecord
from fl_app.federation.protocol.run_status import ProgressEvent, Stage
from fl_app.federation.server.divergence import detect_divergence
from fl_app.federation.server.node_registry import NodeRegistry, split_into_transfer_groups
from fl_app.federation.server.outliers import compute_excess_ratio
from fl_app.federation.server.transport import RunPaused, WaitOptions

DEADLINE_FACTOR, DEADLINE_MARGIN_S = 4, 120


class RoundRunner:
    """Runs the round that follows those in `report`, which it only reads, and collects its `warnings`."""

    def __init__(
        self, registry: NodeRegistry, membership: SignedMembershipList, report: Report, weights: FlatWeights
    ) -> None:
        self._registry, self._membership, self._report, self._weights = registry, membership, report, weights
        self._job, self._sites = report.job, membership.roll.list_nodes("site")
        self._number = len(report.rounds) + 1
        self._schedule_index = len(report.committed_rounds) + 1
        slowest_s = max(registry.round_estimates_s.values(), default=0)
        self._deadline_s = self._job.round_deadline_s or DEADLINE_FACTOR * slowest_s + DEADLINE_MARGIN_S
        self.warnings: list[str] = []

    def run(self, save_provisional: Callable[[RoundRecord], None]) -> RoundRecord:
        """Return the round's record. The update is applied to the weights even if it is not committed.

        `save_provisional` must store the round as aborted. It is called before any site reveals its mask
        seed, because the round number cannot be reused from then on, even after a crash.
        """
        registry = self._registry
        started_at, bytes_up, bytes_down = time.monotonic(), registry.bytes_up, registry.bytes_down
        replies = self._train()
        cohort, total = self._collect_updates(replies)
        record = RoundRecord(
            round=self._number,
            outcome="spent",
            roster={
                name: ContributorRecord(
                    **replies[name].effort.model_dump(), share=weight, duration_s=replies[name].duration_s
                )
                for name, weight in cohort.aggregation_weights.items()
            },
            absent={
                name: registry.get_failure(name) for name in self._sites if name not in cohort.statements
            },
            deadline_s=self._deadline_s,
        )
        if self._job.is_masked:
            save_provisional(record)
        if not self._job.is_masked or self._unmask_sum(cohort, total, record):
            self._apply_sum(cohort, total, record)
        record.duration_s = round(time.monotonic() - started_at, 1)
        record.bytes_up, record.bytes_down = registry.bytes_up - bytes_up, registry.bytes_down - bytes_down
        return record

    def _build_options(self, stage: Stage) -> WaitOptions:
        event = ProgressEvent(stage, self._schedule_index, self._job.rounds)
        if stage is Stage.TRAINING:
            return WaitOptions(event, deadline_s=self._deadline_s, long_running=True)
        return WaitOptions(event, stall_timeout_s=self._deadline_s)

    def _check_quorum(self, names: list[str]) -> None:
        if len(names) < (quorum := self._job.get_quorum(len(self._sites))):
            absent = (name for name in self._sites if name not in names)
            causes = "".join(f" {name}: {self._registry.get_failure(name)}." for name in absent)
            summary = f"Round {self._schedule_index} needs {quorum} sites and has {len(names)}."
            raise RunPaused(summary + causes)

    def _train(self) -> dict[str, TrainReply]:
        registry, weights = self._registry, self._weights
        sites = registry.sync_weights(registry.list_active_nodes("site"), weights)
        self._check_quorum(sites)
        committed_rounds = self._report.committed_rounds
        last_rounds = {name: record.round for record in committed_rounds for name in record.roster}
        requests = {
            name: TrainRequest(
                round=self._number,
                position=self._schedule_index,
                weights_hash=weights.hash,
                optimizer_round=last_rounds.get(name, 0),
            )
            for name in sites
        }
        replies = registry.send_requests(requests, TrainReply, self._build_options(Stage.TRAINING))
        identity = (self._job.hash, self._number, weights.hash, len(weights.tensors))
        for name, reply in list(replies.items()):
            registry.round_estimates_s[name] = min(reply.duration_s, self._deadline_s)
            error = find_statement_error(name, reply.signed, self._membership.roll, identity)
            if error := error or self._check_magnitude(name, reply):
                registry.failures[name] = error
                del replies[name]
            elif (actual := reply.optimizer_round) != (expected := requests[name].optimizer_round):
                fallback = f"that of round {actual}" if actual else "a new optimizer"
                self.warnings.append(
                    f"The optimizer checkpoint of round {expected} at {name} was missing or damaged, "
                    f"so it restarted from {fallback}."
                )
        return replies

    def _check_magnitude(self, name: str, reply: TrainReply) -> str | None:
        """Return an error, and add a warning, if the update of `name` is an outlier."""
        ratio = compute_excess_ratio(reply.signed.statement, self._job, self._schedule_index, self._weights)
        if ratio <= 1:
            return None
        error = f"its update was {ratio:.1f} times the largest that the job's optimizer can produce"
        self.warnings.append(f"Round {self._number} left out {name}: {error}.")
        return error

    def _collect_updates(self, replies: dict[str, TrainReply]) -> tuple[Cohort, np.ndarray]:
        """Sum the uploads. If one fails, the other sites mask the same updates again for a smaller cohort."""
        names = sorted(replies)
        while True:
            self._check_quorum(names)
            cohort = Cohort(self._job, {name: replies[name].signed for name in names})
            total = np.zeros(self._weights.size, cohort.quantizer.dtype)
            if not (failed := self._add_uploads(cohort, total)):
                return cohort, total
            names = [name for name in names if name not in failed]

    def _add_uploads(self, cohort: Cohort, total: np.ndarray) -> set[str]:
        """Add every upload to `total`. Stop at the first missing chunk, and return the sites that failed."""
        groups = split_into_transfer_groups(list(cohort.signed_statements))
        batches = list(itertools.product(groups, enumerate(self._weights.list_chunks(total.dtype))))
        for batch_index, (group, (index, chunk)) in enumerate(batches):
            request = UploadRequest(roll=self._membership, roster=cohort.signed_statements, piece=index)
            options = self._build_options(Stage.UPLOADING).slice_progress(
                batch_index, len(batches), get_chunk_bytes(chunk, total.dtype)
            )
            # The replies stay in `_add_chunks`, so that they are freed before the next batch arrives.
            added = self._add_chunks(
                self._registry.broadcast(group, request, UploadReply, options), chunk, total
            )
            if failed := set(group) - added:
                return failed
        return set()

    def _add_chunks(self, replies: dict[str, UploadReply], chunk: slice, total: np.ndarray) -> set[str]:
        added = set()
        for name, reply in sorted(replies.items()):
            values = parse_chunk(reply.payload, chunk, total.dtype)
            if values is not None and (self._job.is_masked or np.isfinite(values).all()):
                total[chunk] += values
                added.add(name)
            else:
                self._registry.failures[name] = "its upload was malformed"
        return added

    def _unmask_sum(self, cohort: Cohort, total: np.ndarray, record: RoundRecord) -> bool:
        """Remove the self-masks from `total`, and return whether every site revealed its seed."""
        request, sites = UnmaskRequest(round=self._number, roster_hash=cohort.hash), cohort.statements
        replies = self._registry.broadcast(sites, request, UnmaskReply, self._build_options(Stage.UNMASKING))
        record.absent |= {name: self._registry.get_failure(name) for name in sites if name not in replies}
        for chunk in self._weights.list_chunks(total.dtype):
            remove_self_masks(total[chunk], chunk, [bytes.fromhex(reply.seed) for reply in replies.values()])
        return len(replies) == len(sites)

    def _apply_sum(self, cohort: Cohort, total: np.ndarray, record: RoundRecord) -> None:
        """Apply `total` at the server and the nodes, score the result, and set the outcome in `record`."""
        registry, weights, chunks = self._registry, self._weights, self._weights.list_chunks(total.dtype)
        synced_nodes = registry.filter_by_weights(registry.list_active_nodes("site", "dummy"), weights.hash)
        for chunk in chunks:
            cohort.quantizer.apply_sum(weights, chunk, total[chunk])
        record.weights_hash = weights.hash
        if not weights.is_finite():
            record.outcome = "undone"
            return

        def build_request(index: int) -> ApplyRequest:
            return ApplyRequest(
                sites=len(cohort.statements),
                steps=tuple(cohort.quantizer.scales),
                piece=index,
                weights_hash=weights.hash,
                payload=total[chunks[index]].tobytes(),
            )

        options = self._build_options(Stage.SENDING_UPDATE)
        registry.send_chunks(synced_nodes, weights.hash, len(chunks), build_request, options)
        record.scores = registry.score_weights(
            registry.sync_weights(registry.list_active_nodes("site", "dummy"), weights),
            "federated" if self._schedule_index == self._job.rounds else None,
            self._build_options(Stage.SCORING),
        )
        if any(name in record.scores for name in self._sites):  # Without a site's loss, it stays aborted.
            record.divergence = detect_divergence(self._report, record.scores)
            record.outcome = "undone" if record.divergence else "kept"
        if record.divergence:
            self.warnings.append(
                f"The loss rose in round {self._number}, in which the weighted update with the largest norm "
                f"came from {cohort.largest_contributor[0]}."
            )
