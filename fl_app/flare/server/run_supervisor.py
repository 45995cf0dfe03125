"""Supervises the runs from the server's parent process."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import override

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import Job

from fl_app.errors import UserError
from fl_app.federation.host.run_store import RunStore, list_stored_runs
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import (
    JobAborted,
    JobFailed,
    JobQueued,
    RunStatus,
    StopRequested,
    apply_event,
    apply_job_progress,
)
from fl_app.flare.patches import long_poll  # noqa: F401  Checks the job process's patch target at start-up.
from fl_app.flare.patches.admin_commands import register_command_module
from fl_app.flare.patches.job_queue import JobQueue
from fl_app.flare.server.presence import Presence, hash_token
from fl_app.flare.server.run_commands import RunCommands
from fl_app.kit.startup_kit import Kit

MAX_IDLE_JOB_COUNT = 5
MAX_APPROVAL_BACKOFF_S = 300
CONNECT_TIMEOUT_S = 15  # After a node connects, the next job waits this long for the other nodes.

log = logging.getLogger(__name__)


class RunSupervisor(FLComponent):
    """The only writer of status.json. Queues a new job for each active run whose last job has ended."""

    @override
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_START:
            self._start(fl_ctx)
        elif event_type == EventType.BEFORE_CHECK_CLIENT_RESOURCES:
            self._new_logins.clear()  # Every node that is connected now is offered the job.

    def _start(self, fl_ctx: FLContext) -> None:
        self._engine, self._queue = fl_ctx.get_engine(), JobQueue(fl_ctx)
        self._kit = Kit.open(Path(self._engine.args.workspace), "server")
        self._settings = self._kit.load_server_settings()
        self._lock = threading.Lock()
        self._tokens: dict[str, str] = {}
        self._new_logins: dict[str, str] = {}  # Token hashes, by node name.
        self._presence: Presence | None = None
        self._last_login_at = 0.0
        self._queued_at: dict[str, float] = {}
        self._ended_at: dict[str, float] = {}
        self._ids_to_abort: set[str] = set()
        register_command_module(RunCommands(self._settings.state_dir, self._queue, self._stop_run))
        log.info("Listening on port %d.", self._kit.server_address[1])
        threading.Thread(target=self._run_loop, daemon=True).start()

    def _stop_run(self, run_id: str, run: RunStore | None) -> None:
        with self._lock:
            if run and (status := self._sync_status(run)) and status.is_active:
                apply_event(status, StopRequested()).write(run.directory)
                self._supervise_run(run)
            self._ids_to_abort |= self._find_unfinished_ids(run_id, [])
            self._abort_jobs()

    def _run_loop(self) -> None:
        while True:
            time.sleep(0.5)
            try:
                with self._lock:
                    self._write_presence()
                    self._queue.release_ended_jobs(lambda: self._kit.read_membership().roll.members)
                    for run in list_stored_runs(self._settings.state_dir):
                        with suppress(UserError):  # One damaged record must not block the other runs.
                            self._supervise_run(run)
                    self._abort_jobs()
            except Exception:
                log.exception("Cannot supervise the runs. Retrying in 5 s.")
                time.sleep(5)

    def _write_presence(self) -> None:
        clients = list(self._engine.get_clients())
        tokens = {client.name: client.token for client in clients}
        for name, token in tokens.items() - self._tokens.items():
            log.info("%s has connected.", name)
            self._new_logins[name] = hash_token(token)
            self._last_login_at = time.monotonic()
        self._tokens = tokens
        cutoff = time.time() - self._settings.silence_s
        presence = Presence(
            arrived=self._new_logins,
            beating=sorted(client.name for client in clients if client.last_connect_time > cutoff),
            has_queued_jobs=self._queue.has_queued_jobs(),
        )
        if presence != self._presence:
            presence.write(self._settings.state_dir)
            self._presence = presence

    def _sync_status(self, run: RunStore) -> RunStatus | None:
        stored = RunStatus.read(run.directory)
        if (status := apply_job_progress(stored, run.directory)) and status != stored:
            with suppress(OSError):  # A full disk must not delay presence.json. The next call retries.
                status.write(run.directory)
        return status

    def _find_unfinished_ids(self, run_id: str, job_ids: list[str]) -> set[str]:
        """Match by name, since the job may be submitted twice, and by id, since its name can be edited."""
        jobs = self._queue.list_unfinished_jobs()
        return {job.job_id for job in jobs if job.meta["name"] == run_id or job.job_id in job_ids}

    def _abort_jobs(self) -> None:
        if self._ids_to_abort:
            jobs = [job for job in self._queue.list_unfinished_jobs() if job.job_id in self._ids_to_abort]
            self._ids_to_abort = {job.job_id for job in jobs}
            for job in jobs:
                self._queue.abort_job(job)

    def _supervise_run(self, run: RunStore) -> None:
        status = self._sync_status(run)
        if not status or not status.is_active:
            return
        is_stopping = status.stop_requested_job == status.links[-1]
        if unfinished_ids := self._find_unfinished_ids(run.run_id, status.links):
            if is_stopping:
                self._ids_to_abort |= unfinished_ids
        elif status == self._sync_status(run):  # Otherwise the job reported its final state in between.
            job = self._queue.get_job(status.links[-1])
            if is_stopping or job is None or self._queue.is_aborted_by_admin(job):
                apply_event(status, JobAborted()).write(run.directory)
            else:
                self._queue_next_job(run, status, job)

    def _queue_next_job(self, run: RunStore, status: RunStatus, last_job: Job) -> None:
        """Clone `last_job` once the back-off has elapsed or a node has logged in."""
        now, report = time.monotonic(), Report.read(run.directory)
        progress_count = report.progress_count if report else 0
        idle_count = status.idle_links + 1 if progress_count == status.milestones else 0
        has_new_node = self._last_login_at > self._queued_at.get(last_job.job_id, 0) and self._new_logins
        if status.state != "paused" and idle_count and not has_new_node:
            status = apply_event(status, JobFailed(last_job.meta["status"]))
            status.write(run.directory)

        backoff_s = 15 * 4**idle_count if status.state == "paused" else 0
        if status.awaiting_approval and status.state == "paused":  # An approval may take days.
            backoff_s = min(backoff_s, MAX_APPROVAL_BACKOFF_S)
            idle_count = min(idle_count, MAX_IDLE_JOB_COUNT - 2)  # Leaves retries for a later pause.
        ended_at = self._ended_at.setdefault(last_job.job_id, now)
        is_due = idle_count < MAX_IDLE_JOB_COUNT and now >= ended_at + backoff_s
        has_all_nodes = self._tokens.keys() >= self._kit.read_membership().roll.members.keys()
        has_waited = now > self._last_login_at + CONNECT_TIMEOUT_S
        if self._tokens and (has_all_nodes or has_waited) and (is_due or has_new_node):
            status.write(run.directory)  # On a full disk, fail before queuing a job that cannot be recorded.
            job_id = self._queue.clone_job(last_job)
            self._queued_at[job_id] = now
            log.info("Run %s continues as job %s.", run.run_id, job_id)
            apply_event(status, JobQueued(job_id, progress_count, idle_count)).write(run.directory)
