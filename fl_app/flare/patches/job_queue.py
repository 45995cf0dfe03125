"""The server's job queue, through NVFlare's private job runner."""

from collections.abc import Callable, Iterable
from typing import Any

from nvflare.apis.job_def import Job, JobMetaKey, RunStatus
from nvflare.private.fed.server.job_cmds import CLONED_META_KEYS
from nvflare.private.fed.server.job_runner import JobRunner

from fl_app.flare.patches import require_target

_UNFINISHED = [RunStatus.SUBMITTED, RunStatus.DISPATCHED, RunStatus.RUNNING]
_SUBMITTER_KEYS = (JobMetaKey.SUBMITTER_NAME, JobMetaKey.SUBMITTER_ORG, JobMetaKey.SUBMITTER_ROLE)
_CLONED_KEYS = CLONED_META_KEYS | {key.value for key in _SUBMITTER_KEYS}

require_target(JobRunner, "resolve_client_outcome", "self", "job_id", "client_name")
require_target(JobRunner, "stop_run", "self", "job_id", "fl_ctx")


class JobQueue:
    """The NVFlare jobs of the server. `fl_ctx` is the context of its start-up event."""

    def __init__(self, fl_ctx: Any) -> None:
        self._engine = fl_ctx.get_engine()
        self._runner, self._manager = self._engine.job_runner, self._engine.job_def_manager
        self._started_jobs: dict[str, Job] = {}
        self._cloned_ids: set[str] = set()
        # Otherwise the jobs of a server that crashed would be listed as running forever.
        self._runner.update_unfinished_jobs(fl_ctx)

    def _call(self, method: Callable[..., Any], *args: Any) -> Any:
        with self._engine.new_context() as fl_ctx:
            return method(*args, fl_ctx)

    def get_job(self, job_id: str) -> Job | None:
        """Return None if an admin has deleted the job."""
        return self._call(self._manager.get_job, job_id)

    def list_unfinished_jobs(self) -> list[Job]:
        """Return the jobs that are queued, being deployed or running."""
        return self._call(self._manager.get_jobs_by_status, _UNFINISHED)

    def has_queued_jobs(self) -> bool:
        """Return whether a job is waiting to be scheduled."""
        return bool(self._call(self._manager.get_jobs_to_schedule))

    def clone_job(self, job: Job) -> str:
        """Queue a copy of `job` with its submitter's signature, and return the new id."""
        meta = {key: value for key, value in job.meta.items() if key in _CLONED_KEYS}
        self._cloned_ids.add(job_id := self._call(self._manager.clone, job.job_id, meta)["job_id"])
        return job_id

    def abort_job(self, job: Job) -> None:
        """Abort `job` if it is queued or running. This has no effect during its deployment."""
        running_job = self._runner.running_jobs.get(job.job_id)
        if running_job and not running_job.run_aborted:
            self._started_jobs[job.job_id] = running_job
            self._call(self._runner.stop_run, job.job_id)
        elif job.meta["status"] == RunStatus.SUBMITTED.value:
            self._call(self._manager.set_status, job.job_id, RunStatus.FINISHED_ABORTED)

    def is_aborted_by_admin(self, job: Job) -> bool:
        """Distinguish an admin's abort from a site's shutdown, which ends a job with the same status."""
        if started_job := self._started_jobs.get(job.job_id):
            return started_job.run_aborted
        return job.job_id in self._cloned_ids and job.meta["status"] == RunStatus.FINISHED_ABORTED.value

    def release_ended_jobs(self, list_nodes: Callable[[], Iterable[str]]) -> None:
        """Stop waiting for exit reports: a dead site's would block the only job slot for 15 minutes."""
        for job_id, job in list(self._runner.running_jobs.items()):
            self._started_jobs[job_id] = job
            if job_id not in self._engine.run_processes:
                for name in list_nodes():
                    self._runner.resolve_client_outcome(job_id, name)
