"""Submits a job, and follows its run across NVFlare jobs until it ends."""

import time
from collections.abc import Callable
from pathlib import Path

from fl_app.errors import RunError
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import RunStatus, describe_state
from fl_app.flare.admin.session import AdminSession, DisconnectedError

CONNECT_TIMEOUT_S = 30
RESUME_TIMEOUT_S = 600  # For a paused run to resume, or the server to become reachable again.

StatusCallback = Callable[[RunStatus, Report | None], None]


def run_job(admin: AdminSession, job: Job, output_directory: Path, on_status: StatusCallback) -> None:
    """Run `job` to its end and download the results. `on_status` is called every second."""
    job_id = _find_or_submit_job(admin, job, on_status)
    healthy_at, last_step, report = time.monotonic(), None, None
    while True:
        try:
            # Read before the status, so that the status of a job that has ended is final.
            meta = admin.get_job_meta(job_id)
            has_ended = meta["status"].startswith("FINISHED")
            status = admin.get_status(job.run_id)
            if not status or job_id not in status.links:
                if has_ended:
                    detail = meta.get("job_deploy_detail", "")
                    raise RunError(f"The job ended as {meta['status']} before it started. {detail}")
                status = RunStatus(run=job.run_id, links=[job_id])
            if (status.activity, status.state) != last_step:
                last_step, report = (status.activity, status.state), admin.fetch_report(status)
            on_status(status, report)
            if status.state == "finished" and has_ended and job_id == status.links[-1]:
                return admin.download_results(job_id, output_directory)
            job_id = status.links[-1]
            if status.state in ("queued", "running", "finished") or status.awaiting_approval:
                healthy_at = time.monotonic()
            elif status.state != "paused" or time.monotonic() > healthy_at + RESUME_TIMEOUT_S:
                raise RunError(describe_state(job.run_id, status.state, status.cause))
        except DisconnectedError:
            if time.monotonic() > healthy_at + RESUME_TIMEOUT_S:
                raise
            on_status(RunStatus(run=job.run_id, activity="waiting for the server"), report)
        time.sleep(1)


def _find_or_submit_job(admin: AdminSession, job: Job, on_status: StatusCallback) -> str:
    """Submit `job` unless its run is in progress or complete. Submitting resumes an unfinished run."""
    status = admin.get_status(job.run_id)
    if status and status.state in ("queued", "running"):
        return status.links[-1]
    report = admin.fetch_report(status) if status and status.state == "finished" else None
    if status and report and report.is_complete and admin.has_job(status.links[-1]):
        return status.links[-1]
    _wait_for_nodes(admin, job, on_status)
    return admin.submit_job(job)


def _wait_for_nodes(admin: AdminSession, job: Job, on_status: StatusCallback) -> None:
    """Give nodes that were started together time to join the first round. A later node can still join."""
    members = admin.kit.read_membership().roll.members
    expected = {name for name, member in members.items() if member.role != "pooled" or "pooled" in job.trains}
    deadline = time.monotonic() + CONNECT_TIMEOUT_S
    while (missing := expected - (connected := admin.list_connected_nodes())) and time.monotonic() < deadline:
        activity = f"waiting for {', '.join(sorted(missing))} to connect"
        on_status(RunStatus(run=job.run_id, activity=activity), None)
        time.sleep(0.5)
    if not connected:
        raise RunError("No node is connected to the server. Start the sites with `fedasr site start KIT`.")
