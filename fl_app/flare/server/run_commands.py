"""Admin console commands that operate on runs. NVFlare's own commands operate on single jobs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, override

from nvflare.fuel.hci.proto import MetaStatusValue, make_meta
from nvflare.fuel.hci.reg import CommandModule, CommandModuleSpec, CommandSpec

from fl_app.errors import UserError
from fl_app.federation.host.run_store import RunStore, list_stored_runs, resolve_run_id
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import JobQueued, RunStatus, apply_event, apply_job_progress
from fl_app.flare.patches.admin_commands import FEDASR_SCOPE, require_authorization
from fl_app.flare.patches.job_queue import JobQueue

_Action = Callable[..., dict[str, Any]]
_StopCallback = Callable[[str, RunStore | None], None]


class RunCommands(CommandModule):
    """`list_runs`, `run_report` and `stop_run`. The `stop` callback gets a run's id and its store, if any."""

    def __init__(self, state_dir: Path, queue: JobQueue, stop: _StopCallback) -> None:
        self._state_dir, self._queue, self._stop = state_dir, queue, stop

    @override
    def get_spec(self) -> CommandModuleSpec:
        commands: list[tuple[str, str, _Action]] = [
            ("list_runs", "list the runs and their states", self._list_runs),
            ("run_report RUN", "show a run's current report", self._read_report),
            ("stop_run RUN", "stop a run; submitting its job again resumes it", self._stop_run),
        ]
        specs = [
            CommandSpec(usage.split()[0], text, usage, partial(_handle, usage, action), require_authorization)
            for usage, text, action in commands
        ]
        return CommandModuleSpec(FEDASR_SCOPE, specs)

    def _list_runs(self) -> dict[str, Any]:
        jobs, statuses = self._queue.list_unfinished_jobs(), {}
        for run in list_stored_runs(self._state_dir):
            if status := apply_job_progress(RunStatus.read(run.directory), run.directory):
                statuses[run.run_id] = status
        # A job that an admin submitted is not stored until it starts, because its name can be edited.
        known_ids = {job_id for status in statuses.values() for job_id in status.links}
        for job in jobs:
            status = statuses.get(run_id := job.meta["name"])
            if job.job_id not in known_ids and not (status and status.state in ("queued", "running")):
                statuses[run_id] = apply_event(status or RunStatus(run=run_id), JobQueued(job.job_id))
        return {"runs": [status.to_public_dict() for status in statuses.values()]}

    def _find_run(self, query: str) -> tuple[str, RunStore | None]:
        runs = dict.fromkeys(job.meta["name"] for job in self._queue.list_unfinished_jobs())
        runs |= {run.run_id: run for run in list_stored_runs(self._state_dir)}
        run_id = resolve_run_id(runs, query)
        return run_id, runs[run_id]

    def _read_report(self, query: str) -> dict[str, Any]:
        _, run = self._find_run(query)
        report = Report.read(run.directory) if run else None
        return {"report": report.model_dump(mode="json") if report else None}

    def _stop_run(self, query: str) -> dict[str, Any]:
        run_id, run = self._find_run(query)
        self._stop(run_id, run)
        return {"stopping": run_id}


def _handle(usage: str, action: _Action, connection: Any, arguments: list[str]) -> None:
    try:
        if len(arguments) != len(usage.split()):
            raise UserError(f"Usage: {usage}")
        result = action(*arguments[1:])
    except UserError as error:
        result = {"error": str(error)}
    connection.append_dict(result, meta=make_meta(MetaStatusValue.OK))
