"""Applies `keep_days` at a running server or site, and finds NVFlare's job directories."""

import logging
import time
from pathlib import Path

import psutil
from pydantic import BaseModel

from fl_app.common.files import try_lock
from fl_app.common.json_record import read_record
from fl_app.errors import UserError
from fl_app.federation.host.retention import delete_paths, filter_unused_paths, find_expired_paths
from fl_app.federation.host.run_store import BUSY_LOCK_NAME, JOB_STORE_NAME, list_stored_runs
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.kit.startup_kit import Kit

_JOB_ID_GLOB = "-".join("[0-9a-f]" * digit_count for digit_count in (8, 4, 4, 4, 12))
_INTERVAL_S = 3600

log = logging.getLogger(__name__)


class _JobMeta(BaseModel):
    name: str = ""


def find_job_directories(kit: Kit, run_id: str) -> list[Path]:
    """Return the directories in `kit` to which NVFlare deployed a job of the run `run_id`."""
    meta_files = kit.directory.glob(f"{_JOB_ID_GLOB}/meta.json")
    return [file.parent for file in meta_files if read_record(_JobMeta, file).name == run_id]


def remove_expired_files(kit: Kit) -> list[Path]:
    """Delete the files and job directories that were unused for `keep_days`, and return their paths."""
    settings = kit.load_settings()
    statuses = [RunStatus.read(run.directory) for run in list_stored_runs(settings.state_dir)]
    # The next job of an active run is cloned from its last one.
    needed_ids = {status.links[-1] for status in statuses if status and status.is_active}
    jobs = [*kit.directory.glob(_JOB_ID_GLOB), *(settings.state_dir / JOB_STORE_NAME).glob(_JOB_ID_GLOB)]
    unused_jobs = filter_unused_paths(settings.keep_days, (job for job in jobs if job.name not in needed_ids))
    return delete_paths([*find_expired_paths(settings), *unused_jobs])


def _is_running_job(kit: Kit) -> bool:
    if kit.kind == "server":
        return bool(psutil.Process().children())
    # A site always has a child process: the standby for the next job.
    if lock := try_lock(kit.load_settings().state_dir / BUSY_LOCK_NAME):
        lock.close()
    return not lock


def run_retention_loop(kit: Kit) -> None:
    """Remove expired files every hour, except while a job runs, which may be using any of them."""
    while True:
        try:
            for path in () if _is_running_job(kit) else remove_expired_files(kit):
                log.info("Removed %s, unused for longer than keep_days.", path)
        except (OSError, UserError) as error:
            log.warning("Cannot remove expired files: %s", error)
        time.sleep(_INTERVAL_S)
