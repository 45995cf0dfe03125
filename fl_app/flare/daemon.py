"""Runs the server or a site in the foreground, and kills its job processes when it stops."""

import os
import runpy
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from fl_app.common.files import try_lock
from fl_app.errors import RunError, UserError
from fl_app.federation.host.run_store import SCRATCH_DIRECTORY_NAME
from fl_app.flare.allocator import JOB_MALLOC_TUNABLES, configure_allocator
from fl_app.flare.patches import SERVER_MODULE, SITE_MODULE
from fl_app.flare.patches.connections import restrict_connections
from fl_app.flare.patches.frames import FRAME_SIZE_ENVIRONMENT, reduce_frame_copies
from fl_app.flare.patches.site_commands import restrict_site_commands
from fl_app.flare.retention_task import run_retention_loop
from fl_app.kit.connectivity import require_free_port
from fl_app.kit.manifest import require_valid_kit
from fl_app.kit.startup_kit import Kit

HEARTBEAT_INTERVAL_S = 3


def run_daemon(kit: Kit) -> None:
    """Run the host of `kit` until SIGTERM or SIGINT. Raise RunError if NVFlare exits by itself."""
    os.umask(0o077)
    require_valid_kit(kit)
    state_dir = kit.load_settings().state_dir
    scratch_directory = state_dir / SCRATCH_DIRECTORY_NAME
    scratch_directory.mkdir(parents=True, exist_ok=True)
    lock = try_lock(state_dir / "lock")
    if not lock:
        raise UserError(f"{kit.directory}: this {kit.kind} is already running.")
    options = ["secure_train=true", f"org={kit.org}", "config_folder=config"]
    if kit.kind == "server":
        from fl_app.flare.patches.authentication import restrict_server  # A site does not load the server.

        require_free_port(kit)
        restrict_server(kit)
        configure_allocator()  # This process relays every frame between the sites and the job process.
        reduce_frame_copies()
    else:
        restrict_site_commands()
        options += [f"uid={kit.name}", f"heart_beat_interval={HEARTBEAT_INTERVAL_S}"]
    os.environ.update(
        FEDASR_STATE_DIR=str(state_dir),
        TMPDIR=str(scratch_directory),
        NVFLARE_DATUM_DIR=str(scratch_directory),
        NVFLARE_SECURE_LOGGING="1",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        **FRAME_SIZE_ENVIRONMENT,
    )
    os.environ.setdefault("GLIBC_TUNABLES", JOB_MALLOC_TUNABLES)
    restrict_connections()

    threading.Thread(target=run_retention_loop, args=[kit], daemon=True).start()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: _exit())

    module = SERVER_MODULE if kit.kind == "server" else SITE_MODULE
    sys.argv = [module, "-m", str(kit.directory), "-s", kit.nvflare_config_file.name, "--set", *options]
    with suppress(SystemExit):  # NVFlare also exits with status 0 after some failures.
        runpy.run_module(module, run_name="__main__")
    kill_processes(psutil.Process().children(recursive=True))
    raise RunError(f"The {kit.kind} has stopped. Run `fedasr {kit.kind} check {kit.directory}`.")


def kill_processes(processes: list[psutil.Process]) -> None:
    """Send SIGKILL to `processes`. No graceful shutdown is needed: a run's files are written atomically."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)


def _exit() -> NoReturn:
    kill_processes(psutil.Process().children(recursive=True))
    os._exit(0)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end of the pipe closes, even after SIGKILL.
    _exit()


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    run_daemon(Kit.open(Path(sys.argv[2]), "server" if sys.argv[1] == "server" else "site"))
