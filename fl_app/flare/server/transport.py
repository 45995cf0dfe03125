"""Sends the coordinator's requests as NVFlare tasks, and applies each node's timeouts."""

import itertools
import math
import queue
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fl_app.federation.protocol.replies import ProgressReply, Reply
from fl_app.federation.protocol.requests import Request
from fl_app.federation.protocol.run_status import ProgressEvent, Stage
from fl_app.federation.protocol.serialization import decode_reply, encode_message
from fl_app.federation.server.transport import AwaitingApproval, MembershipChanged, WaitOptions
from fl_app.flare.patches.long_poll import LongPoll
from fl_app.flare.server.presence import Presence
from fl_app.kit.startup_kit import Kit

LONG_RUNNING_TIMEOUT_FACTOR = 10
REDEPLOY_INTERVAL_S = 600
MAX_APPROVAL_POLL_S = 15


class AbortSignalled(Exception):
    """NVFlare is aborting the job."""


@dataclass
class _PendingRequest:
    task: Task
    reply_deadline: float
    stall_deadline: float
    progress: float


@dataclass
class TaskTransport:
    """The coordinator's `Transport` for one NVFlare job. `on_progress` gets an event and a fraction."""

    controller: Controller
    fl_ctx: FLContext
    abort_signal: Signal
    kit: Kit
    on_progress: Callable[[ProgressEvent, float], None]

    def __post_init__(self) -> None:
        self._settings = self.kit.load_server_settings()
        self._tokens = {client.name: client.token for client in self.fl_ctx.get_engine().get_clients()}
        self._started_at, self._membership_bytes = time.monotonic(), self.kit.membership_file.read_bytes()
        self._probes: dict[str, Task] = {}  # The outstanding probe of each unresponsive node.
        self._recovered_nodes: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._sequences = itertools.count()
        self._approval_poll_intervals_s = itertools.count(1)
        self.long_poll = LongPoll(self.fl_ctx, len(self._tokens))

    def get_connected_nodes(self) -> set[str]:
        """Return the job's nodes that are responsive and have not logged in again since it started."""
        self._update_probes()
        return self._tokens.keys() - self._probes.keys() - self._find_nodes_outside_job()

    def has_membership_changed(self) -> bool:
        """Return whether a node needs a new job to take part, or the membership list was replaced."""
        self._update_probes()
        has_new_list = self.kit.membership_file.read_bytes() != self._membership_bytes
        return has_new_list or bool(self._find_nodes_outside_job())

    def wait_for_approval(self, names: list[str]) -> None:
        """Sleep until the next poll, or end the job if another is queued: NVFlare runs one job at a time."""
        self.on_progress(ProgressEvent(Stage.AWAITING_APPROVAL, nodes=tuple(names)), 0)
        if self.has_membership_changed():
            raise MembershipChanged
        if self._read_presence().has_queued_jobs:
            raise AwaitingApproval(names)
        poll_at = time.monotonic() + min(next(self._approval_poll_intervals_s), MAX_APPROVAL_POLL_S)
        while time.monotonic() < poll_at:
            if self.abort_signal.triggered:
                raise AbortSignalled
            time.sleep(0.25)

    def send_requests(self, requests: Mapping[str, Request], options: WaitOptions) -> dict[str, Reply]:
        """Send all `requests` concurrently and return the replies. A node that times out has no entry."""
        sequence = next(self._sequences)
        deadline = math.inf if options.deadline_s is None else time.monotonic() + options.deadline_s
        silence_s = self._settings.silence_s * (LONG_RUNNING_TIMEOUT_FACTOR if options.long_running else 1)
        results: queue.SimpleQueue[tuple[str, Shareable]] = queue.SimpleQueue()

        def send(name: str, content: dict[str, Any], progress: float = 0) -> _PendingRequest:
            # The nodes share the server's bandwidth, so the timeout covers all concurrent transfers.
            transfer_bytes = (len(content.get("payload", b"")) + options.reply_bytes) * len(requests)
            timeout_s = silence_s + transfer_bytes / 1e6 / self._settings.slowest_link_mb_per_s
            task = self._send_task(name, sequence, content, lambda result: results.put((name, result)))
            reply_by = time.monotonic() + timeout_s
            return _PendingRequest(task, reply_by, reply_by + (options.stall_timeout_s or math.inf), progress)

        connected = self.get_connected_nodes()
        pending = {name: send(name, encode_message(requests[name])) for name in requests if name in connected}
        replies: dict[str, Reply] = {}
        while pending:
            if self.abort_signal.triggered:
                raise AbortSignalled
            fraction = 1 - sum(1 - request.progress for request in pending.values()) / len(requests)
            start, end = options.progress_range
            self.on_progress(options.event, start * (1 - fraction) + end * fraction)
            try:
                name, result = results.get(timeout=0.25)
            except queue.Empty:
                pass
            else:
                if previous := pending.pop(name, None):
                    if isinstance(reply := decode_reply(result), ProgressReply):
                        pending[name] = send(name, {}, reply.progress)
                        if reply.progress == previous.progress:
                            pending[name].stall_deadline = previous.stall_deadline
                    else:
                        replies[name] = reply
            self._cancel_failed_requests(pending, deadline, options.long_running)
        return replies

    def _cancel_failed_requests(
        self, pending: dict[str, _PendingRequest], deadline: float, is_long_running: bool
    ) -> None:
        now, presence = time.monotonic(), self._read_presence()
        disconnected = presence.find_new_nodes(self._tokens)  # They have restarted, and lost this job.
        if not is_long_running:  # Heartbeats continue during a transfer of any duration.
            disconnected |= pending.keys() - presence.beating
        for name, request in list(pending.items()):
            is_late = now > min(deadline, request.reply_deadline, request.stall_deadline)
            is_dead = request.task.completion_status == TaskCompletionStatus.CLIENT_DEAD
            if is_late or is_dead or name in disconnected:
                self.controller.cancel_task(pending.pop(name).task)
                self._send_probe(name)

    def _send_task(
        self, name: str, sequence: int, content: dict[str, Any], on_result: Callable[[Shareable], object]
    ) -> Task:
        def receive_result(client_task: ClientTask, fl_ctx: FLContext) -> None:
            on_result(client_task.result)
            client_task.result = None

        task = Task("fedasr", Shareable({"sequence": sequence} | content), result_received_cb=receive_result)
        self.controller.broadcast(task, self.fl_ctx, targets=[name], min_responses=0)
        self.long_poll.notify(name)
        return task

    def _send_probe(self, name: str) -> None:
        """Send an empty task. It cancels the node's current request, and a reply shows that it recovered."""
        sequence = next(self._sequences)
        self._probes[name] = self._send_task(name, sequence, {}, lambda _: self._recovered_nodes.put(name))

    def _update_probes(self) -> None:
        completed = [name for name, task in self._probes.items() if task.completion_status]
        while not self._recovered_nodes.empty():
            self._probes.pop(self._recovered_nodes.get(), None)
        for name in self._probes.keys() & completed:  # NVFlare drops the tasks of a node that it deems dead.
            self._send_probe(name)

    def _find_nodes_outside_job(self) -> set[str]:
        presence = self._read_presence()
        names = presence.find_new_nodes(self._tokens)
        # Periodically retry a connected node that missed the deployment or lost its job process.
        if time.monotonic() > self._started_at + REDEPLOY_INTERVAL_S:
            names |= set(presence.beating) - (self._tokens.keys() - self._probes.keys())
        return names

    def _read_presence(self) -> Presence:
        return Presence.read(self._settings.state_dir) or Presence(beating=list(self._tokens))
