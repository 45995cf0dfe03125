"""Prepares newly connected nodes for a run, and decides whether it can continue without the others."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from fl_app.errors import RunError
from fl_app.federation.aggregation.flat_weights import FP32
from fl_app.federation.host.config import ServerSettings
from fl_app.federation.host.initial_model import find_earlier_run
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected, describe_error_code
from fl_app.federation.protocol.job import RUN_MODEL_PREFIX, Job
from fl_app.federation.protocol.replies import DoneReply, PrepareReply
from fl_app.federation.protocol.requests import ImportModelRequest, PrepareRequest
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import ProgressEvent, Stage
from fl_app.federation.server.node_registry import NodeRegistry, split_into_transfer_groups
from fl_app.federation.server.report_writer import EXCLUSION_PREFIX, ReportWriter
from fl_app.federation.server.transport import WaitOptions

PREPARE_RETRY_S = 600  # The cause of a rejection, such as an unmounted disk, may be temporary.
_RETRY_AT_ONCE = (ErrorCode.APPROVAL, ErrorCode.STALLED, ErrorCode.NOT_PREPARED)


@dataclass(frozen=True)
class _Rejection:
    code: ErrorCode | None  # None if the server rejected the node's reply.
    timestamp: float = field(default_factory=time.monotonic)

    @property
    def delays_retry(self) -> bool:
        return self.code not in _RETRY_AT_ONCE and time.monotonic() < self.timestamp + PREPARE_RETRY_S


class NodePreparer:
    """Sends `PrepareRequest` to each node that needs it, and remembers the nodes' rejections."""

    def __init__(self, registry: NodeRegistry, writer: ReportWriter, settings: ServerSettings) -> None:
        self._registry, self._writer, self._settings = registry, writer, settings
        self._report, self._job = writer.report, writer.report.job
        self._rejections: dict[str, _Rejection] = {}  # The result of each node's last PrepareRequest.

    def admit_nodes(self) -> None:
        """Prepare each new node, wait for the approvals that the run needs, and score the initial model."""
        registry = self._registry
        self._prepare_new_nodes()
        while (pending := self._list_pending_approvals()) and self._is_blocked():
            registry.transport.wait_for_approval(pending)
            self._prepare_new_nodes()
        self._warn_of_exclusions(pending)
        unscored = self._report.list_unscored(registry.list_active_nodes("site", "dummy"), "initial")
        scores = registry.score_weights(registry.reset_weights(unscored), "initial")
        self._writer.record_scores("initial", scores)

    def wait_for_site_approvals(self) -> bool:
        """Wait once for the connected sites that require an approval, and return whether there are any."""
        registry = self._registry
        sites = self._list_unprepared(registry.membership.list_nodes("site"))
        pending = [name for name in sites if registry.failures.get(name) is ErrorCode.APPROVAL]
        if pending:
            registry.transport.wait_for_approval(pending)
        return bool(pending)

    @property
    def _requires_all_nodes(self) -> bool:
        """Before any training a rejection is cheap to fix, so a job without `min_sites` tolerates none."""
        return not self._report.has_trained and self._job.min_sites is None

    def _is_blocked(self) -> bool:
        """Return whether the run cannot continue with only the active nodes."""
        registry, job = self._registry, self._job
        quorum = job.get_quorum(len(registry.membership.list_nodes("site")))
        lacks_pooled = set(job.trains) == {"pooled"} and not registry.list_active_nodes("pooled")
        return self._requires_all_nodes or len(registry.list_active_nodes("site")) < quorum or lacks_pooled

    def _list_unprepared(self, names: Iterable[str]) -> list[str]:
        """Return the nodes of `names` that are connected but not prepared."""
        unprepared = self._registry.transport.get_connected_nodes() - self._registry.prepared_nodes
        return [name for name in names if name in unprepared]

    def _list_pending_approvals(self) -> list[str]:
        names = self._filter_needed(self._list_unprepared(self._registry.membership.members))
        return self._filter_rejected(names, ErrorCode.APPROVAL)

    def _filter_rejected(self, names: list[str], code: ErrorCode) -> list[str]:
        return [name for name in names if name in self._rejections and self._rejections[name].code == code]

    def _filter_needed(self, names: list[str]) -> list[str]:
        """Remove the pooled node from `names` if the job trains no pooled model."""
        return [name for name in names if name in self._report.nodes or "pooled" in self._job.trains]

    def _warn_of_exclusions(self, names: list[str]) -> None:
        for name in names:
            self._writer.set_exclusion_warning(name, self._registry.get_failure(name))

    def _prepare_new_nodes(self) -> None:
        registry, rejections = self._registry, self._rejections
        delayed = {name for name, rejection in rejections.items() if rejection.delays_retry}
        names = self._list_unprepared(name for name in registry.membership.members if name not in delayed)
        replies = self._request_preparation(names)
        without_model = self._filter_rejected(names, ErrorCode.MODEL_UNAVAILABLE)
        replies |= self._request_preparation(self._send_initial_model(without_model))
        for name, reply in replies.items():
            if mismatch := self._find_mismatch(name, reply):
                registry.failures[name], rejections[name] = mismatch, _Rejection(None)
            else:
                registry.record_prepared(name, reply.round_estimate_s)
                self._writer.record_preparation(name, reply)
        excluded = self._filter_needed(
            [name for name in names if name in rejections and rejections[name].code not in _RETRY_AT_ONCE]
        )
        if excluded and self._requires_all_nodes:
            lines = (f"{EXCLUSION_PREFIX.format(name)}{registry.get_failure(name)}." for name in excluded)
            raise RunError("\n".join(lines))
        self._warn_of_exclusions(excluded)

    def _request_preparation(self, names: list[str]) -> dict[str, PrepareReply]:
        request = PrepareRequest.from_report(self._report)
        options = WaitOptions(ProgressEvent(Stage.PREPARING), long_running=True)
        replies = self._registry.broadcast(names, request, PrepareReply, options)
        for name in names:
            self._rejections.pop(name, None)
            if name not in replies and isinstance(code := self._registry.failures[name], ErrorCode):
                self._rejections[name] = _Rejection(code)
        return replies

    def _send_initial_model(self, names: list[str]) -> list[str]:
        """Send the model of the earlier run that the job starts from. Return the nodes that stored it."""
        options, is_sent = WaitOptions(ProgressEvent(Stage.SENDING_INITIAL_MODEL), long_running=True), False
        with suppress(RequestRejected):  # The server lacks an ancestor run, so the nodes' rejections stand.
            for request in _iter_import_requests(self._job, self._settings) if names else ():
                groups, is_sent = split_into_transfer_groups(names), True
                names = [
                    name
                    for group in groups
                    for name in self._registry.broadcast(group, request, DoneReply, options)
                ]
        return names if is_sent else []

    def _find_mismatch(self, name: str, reply: PrepareReply) -> str | None:
        report, node = self._report, self._report.nodes.get(name)
        versions = f"fedasr {reply.version} there, {report.fedasr_version} at the server"
        if reply.start_hash != report.start_hash:
            return f"its initial model differs from the server's ({versions})"
        if reply.normaliser_version != report.normaliser_version:
            return f"it normalises text differently ({versions})"
        if report.final_delimiter not in (None, reply.final_delimiter):
            return "it ends its labels differently (set fedasr_final_delimiter in the model's config.json)"
        if (node is None) != (reply.speech is None):
            return "the role in its site.yaml is not its role on the membership list"
        if node and node.speech and reply.speech and node.speech.fingerprint != reply.speech.fingerprint:
            return describe_error_code(ErrorCode.CORPUS_CHANGED)
        return None


def _iter_import_requests(job: Job, settings: ServerSettings) -> Iterator[ImportModelRequest]:
    """Yield the chunks of each earlier run's model that `job` descends from, oldest first.

    Only trained tensors are sent. The node takes the architecture and the frozen tensors from a model that
    its own site.yaml lists, as it would have done in that run.
    """
    if not job.model.startswith(RUN_MODEL_PREFIX) or job.model in (model.name for model in settings.models):
        return
    store = find_earlier_run(job, settings)
    report = Report.read(store.directory)
    if report and (model := report.job.main_model) and (weights := store.load_model_weights(model)):
        yield from _iter_import_requests(report.job, settings)
        for index, chunk in enumerate(weights.list_chunks(FP32)):
            yield ImportModelRequest(
                job=report.job,
                alphabet_version=report.alphabet_version,
                model_revision=report.model_revision,
                final_delimiter=report.final_delimiter,
                piece=index,
                weights_hash=weights.hash,
                payload=weights.read_chunk(chunk),
            )
