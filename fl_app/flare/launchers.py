"""Starts the job process at the server and at a site."""

import json
import logging
import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import IO, Any, cast, override

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.job_def import JobMetaKey
from nvflare.apis.job_launcher_spec import JobHandleSpec, JobReturnCode
from nvflare.app_common.job_launcher.client_process_launcher import ClientProcessJobLauncher
from nvflare.app_common.job_launcher.process_launcher import ProcessHandle
from nvflare.app_common.job_launcher.server_process_launcher import ServerProcessJobLauncher
from nvflare.utils.job_launcher_utils import get_credential_env

from fl_app.flare.job_definition import JobValidator
from fl_app.flare.patches import SITE_JOB_MODULE
from fl_app.flare.site import fork_client

MAX_RESTARTS = 3

log = logging.getLogger(__name__)


def _quote_paths(command: str, fl_ctx: Any) -> str:
    """NVFlare joins paths into `command` without quotes, and later splits it at every space."""
    paths = (sys.executable, fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT).get_root_dir())
    return re.sub("|".join(map(re.escape, paths)), lambda match: shlex.quote(match[0]), command)


class ServerLauncher(ServerProcessJobLauncher):
    """NVFlare's launcher, with support for spaces in paths."""

    @override
    def get_command(self, job_meta: dict, fl_ctx: Any) -> str:
        return _quote_paths(super().get_command(job_meta, fl_ctx), fl_ctx)


class SiteLauncher(ClientProcessJobLauncher):
    """Keeps a standby process for the next job, and restarts a job process that was killed."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._standby: subprocess.Popen[bytes] | None = None

    @override
    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == EventType.SYSTEM_START:
            log.info("Connected to the server, and ready for a job.")
            self._start_standby()

    @override
    def launch_job(self, job_meta: dict, fl_ctx: Any) -> JobHandleSpec:
        # A failed deployment can leave unvalidated files behind, and the server could request to start them.
        workspace = fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT)
        if error := JobValidator().validate(workspace.get_app_dir(job_meta[JobMetaKey.JOB_ID.value]))[0]:
            raise ValueError(error)
        command = shlex.split(_quote_paths(self.get_command(job_meta, fl_ctx), fl_ctx))
        credentials = get_credential_env(fl_ctx.get_prop(FLContextKey.JOB_PROCESS_ARGS))
        launch_message = json.dumps([command[command.index(SITE_JOB_MODULE) + 1 :], credentials])
        return _RestartingHandle(partial(self._start_job, launch_message), self._start_standby)

    def _start_standby(self) -> None:
        with self._lock:
            self._standby = self._get_or_start_process()

    def _get_or_start_process(self) -> subprocess.Popen[bytes]:
        if self._standby and self._standby.poll() is None:
            return self._standby
        proxy = [fork_client.__name__] if fork_client.SOCKET_VARIABLE in os.environ else []
        command = [sys.executable, "-m", *proxy, "fl_app.flare.site.job_process"]
        command.append(os.environ["FEDASR_STATE_DIR"])  # It only identifies the site in the output of `ps`.
        return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def _start_job(self, launch_message: str) -> ProcessHandle:
        with self._lock:
            process, self._standby = self._get_or_start_process(), None
        with cast("IO[bytes]", process.stdin) as pipe:
            pipe.write(launch_message.encode())
        return ProcessHandle(process)


class _RestartingHandle(JobHandleSpec):
    def __init__(self, launch: Callable[[], Any], on_exit: Callable[[], None]) -> None:
        self._launch, self._on_exit = launch, on_exit
        self._process = launch()
        self._terminated = threading.Event()

    def terminate(self) -> None:
        self._terminated.set()
        self._process.terminate()

    def poll(self) -> JobReturnCode:
        """Report every exit as a success. On a failure NVFlare would end the job at all other sites."""
        return JobReturnCode.UNKNOWN if self._process.adapter.poll() is None else JobReturnCode.SUCCESS

    def wait(self) -> None:
        self._process.wait()
        for _ in range(MAX_RESTARTS):
            # The delay prevents a restart while the site itself is shutting down.
            if self._process.adapter.poll() >= 0 or self._terminated.wait(2):
                break
            log.warning("The job process was killed, possibly for lack of memory. Restarting it.")
            self._process = self._launch()
            self._process.wait()
        self._on_exit()
