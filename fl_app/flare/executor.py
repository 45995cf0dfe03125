"""Passes the server's requests to the `Node` in a site's job process."""

import logging
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import override

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.filter import Filter
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fl_app.errors import UserError
from fl_app.federation.protocol.error_codes import ErrorCode, describe_error_code
from fl_app.federation.protocol.replies import ErrorReply, ProgressReply, Reply
from fl_app.federation.protocol.requests import REQUEST_ADAPTER, Request
from fl_app.federation.protocol.serialization import decode_message, decode_reply, encode_message
from fl_app.federation.site.audit_log import LOG_FILE_NAME
from fl_app.federation.site.node import Node, RequestCancelled
from fl_app.flare.allocator import release_free_memory
from fl_app.flare.job_definition import decode_job, read_submitter
from fl_app.flare.site.fork_client import SOCKET_VARIABLE
from fl_app.kit.startup_kit import Kit

# A longer request returns a `ProgressReply` and is polled again, so a missing reply always means a failure.
REPLY_TIMEOUT_S = 2
# A hung disk or GPU must not block the other sites indefinitely.
QUEUE_TIMEOUT_S = 20
STALL_TIMEOUT_S = 1800

log = logging.getLogger(__name__)


class _RequestState:
    def __init__(self, sequence: int) -> None:
        self.sequence = sequence
        self.received_at = time.monotonic()
        self.reply: Future[Reply] = Future()
        self.progress = 0.0
        self.progressed_at: float | None = None  # None until the worker thread starts the request.
        self.cancelled = threading.Event()

    def report_progress(self, fraction: float) -> None:
        if self.cancelled.is_set():
            raise RequestCancelled
        self.progress, self.progressed_at = fraction, time.monotonic()

    def wait_for_reply(self) -> Reply:
        if wait([self.reply], REPLY_TIMEOUT_S).done:
            return self.reply.result()
        timeout_s = QUEUE_TIMEOUT_S if self.progressed_at is None else STALL_TIMEOUT_S
        if time.monotonic() > (self.progressed_at or self.received_at) + timeout_s:
            return ErrorReply(code=ErrorCode.STALLED)
        return ProgressReply(progress=round(self.progress, 2))


class NodeExecutor(Executor):
    """Handles one request at a time in a worker thread. `job` is the encoded job from the job directory."""

    def __init__(self, job: str) -> None:
        super().__init__()
        self._job = decode_job(job)
        self._node: Node | None = None
        self._has_logged_approval_wait = False
        self._worker = ThreadPoolExecutor(1)
        self._current = _RequestState(sequence=-1)

    @override
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            try:
                kit = Kit.open(Path(fl_ctx.get_workspace().get_root_dir()), "site")
                submitter = read_submitter(Path(fl_ctx.get_workspace().get_app_dir(fl_ctx.get_job_id())))
                settings, identity = kit.load_site_settings(), kit.load_identity()
                self._node = Node(self._job, settings, identity, submitter, kit.load_site_settings)
                log.info("Joined the run %s (job hash %s).", self._job.run_id, self._job.hash)
            except (UserError, OSError, ValueError) as error:
                log.error("Cannot take part in the run %s: %s", self._job.run_id, error)
        elif event_type == EventType.END_RUN:
            self._current.cancelled.set()
            self._worker.shutdown(wait=False)

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, signal: Signal) -> Shareable:
        """Start the request, or poll it if its sequence number repeats. NVFlare may deliver a task twice."""
        if self._node is None:
            return Shareable(encode_message(ErrorReply(code=ErrorCode.SETTINGS_INVALID)))
        if (sequence := shareable.get("sequence")) != self._current.sequence:
            self._current.cancelled.set()
            self._current.reply.cancel()
            self._current = _RequestState(sequence)
            self._start_request(self._node, shareable, self._current)
        return Shareable(encode_message(self._node.log_reply(self._current.wait_for_reply())))

    def _log_rejection(self, code: ErrorCode) -> None:
        if code != ErrorCode.APPROVAL:
            message = "This node rejected a request: %s. See runs/%s/%s under its state_dir."
            log.warning(message, describe_error_code(code), self._job.run_id, LOG_FILE_NAME)
        elif not self._has_logged_approval_wait:
            self._has_logged_approval_wait = True
            log.warning("The job %s awaits approval. `fedasr site jobs KIT` describes it.", self._job.run_id)

    def _start_request(self, node: Node, task: Shareable, state: _RequestState) -> None:
        def handle_request(request: Request) -> Reply:
            state.progressed_at = time.monotonic()
            reply = node.handle_request(request, state.report_progress)
            if isinstance(reply, ErrorReply) and not state.cancelled.is_set():
                self._log_rejection(reply.code)
            if SOCKET_VARIABLE in os.environ:  # The other nodes of a demo need the memory.
                release_free_memory()
            return reply

        try:
            state.reply = self._worker.submit(handle_request, decode_message(task, REQUEST_ADAPTER))
        except ValueError:
            # A task without a request is a poll for a request that an earlier job process received.
            code = ErrorCode.BAD_REQUEST if "json" in task else ErrorCode.NOT_PREPARED
            state.reply.set_result(ErrorReply(code=code))


class OutboundFilter(Filter):
    """Rebuilds each result from the permitted fields, or replaces it by an error. See privacy.json."""

    @override
    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        return Shareable(encode_message(decode_reply(shareable)))
