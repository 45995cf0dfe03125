"""Finds and deletes expired files. Finished models, reports, the journal and corpora never expire."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from fl_app.federation.host.config import HostSettings, SiteSettings
from fl_app.federation.host.run_store import SCRATCH_DIRECTORY_NAME, list_stored_runs
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.training.cache_paths import list_prefix_directories


def find_expired_paths(settings: HostSettings) -> list[Path]:
    """Return the site checkpoints, cached features and scratch files that are unused for `keep_days`."""
    # At the server, the checkpoint of a run that can resume holds the only copy of its finished rounds.
    runs = list_stored_runs(settings.state_dir)
    paths = [run.checkpoint_directory for run in runs if not RunStatus.read(run.directory)]
    paths += (settings.state_dir / SCRATCH_DIRECTORY_NAME).glob("*")
    if isinstance(settings, SiteSettings):
        paths += list_prefix_directories(settings.cache_root)
    return filter_unused_paths(settings.keep_days, paths)


def filter_unused_paths(days: float, paths: Iterable[Path]) -> list[Path]:
    """Return the `paths` that exist and were last modified over `days` ago."""
    return [path for path in paths if path.exists() and path.stat().st_mtime < time.time() - days * 86_400]


def delete_paths(paths: Iterable[Path]) -> list[Path]:
    """Delete `paths`, files or directories, and return those that existed."""
    existing_paths = [path for path in dict.fromkeys(paths) if path.exists()]
    for path in existing_paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    return existing_paths
