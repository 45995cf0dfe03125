"""An admin's session with the server."""

import io
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from nvflare.apis.fl_exception import FLCommunicationError
from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import new_secure_session

from fl_app.errors import RunError, UserError
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import RunStatus
from fl_app.flare.job_definition import write_job_directory
from fl_app.flare.patches.admin_client import FRAME_TIMEOUT_S, send_command
from fl_app.flare.patches.connections import restrict_connections
from fl_app.kit.certificate_checks import require_matching_key, require_valid_certificates
from fl_app.kit.connectivity import require_server_access
from fl_app.kit.startup_kit import Kit

_CONNECTION_ERRORS = (
    api_spec.NoConnection,
    api_spec.SessionClosed,
    api_spec.AuthenticationError,
    FLCommunicationError,
)
_COMMAND_ERRORS = (
    api_spec.InternalError,
    api_spec.InvalidJobDefinition,
    api_spec.JobNotDone,
    api_spec.JobNotFound,
    api_spec.JobNotRunning,
    api_spec.NoReply,
    RuntimeError,
)
# Without a handler NVFlare prints each failed connection attempt. `DisconnectedError` gives the cause.
_NULL_HANDLER = logging.NullHandler()


class DisconnectedError(RunError):
    """The session could not log in to the server, or lost its connection."""


class AdminSession:
    """Logs in with the admin's `kit` at the first command, and again after the server has restarted."""

    def __init__(self, kit: Kit) -> None:
        require_matching_key(kit)
        require_valid_certificates(kit)
        restrict_connections()
        logging.getLogger("nvflare").addHandler(_NULL_HANDLER)
        self.kit = kit
        self._session: Any = None

    def close(self) -> None:
        """Log out. A later command logs in again."""
        session, self._session = self._session, None
        if session:
            session.close()

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        kit = self.kit
        try:
            if self._session is None:
                with redirect_stdout(io.StringIO()):  # NVFlare prints a banner to stdout.
                    self._session = new_secure_session(kit.name, str(kit.directory), auto_login_max_tries=2)
                self._session.api.file_download_progress_timeout = FRAME_TIMEOUT_S
            yield self._session
        except api_spec.AuthorizationError as error:
            raise UserError(f"The role of {kit.name} does not allow this command.") from error
        except _CONNECTION_ERRORS as error:
            self.close()
            (host, port), cause = kit.server_address, str(error)
            try:
                require_server_access(kit)
            except UserError as diagnosis:
                cause = str(diagnosis)
            raise DisconnectedError(f"Cannot log in to the server at {host}:{port}. {cause}") from error
        except _COMMAND_ERRORS as error:
            raise RunError(f"The server rejected the command: {error}") from error

    def _run_command(self, *arguments: str) -> dict[str, Any]:
        with self._connect() as session:
            result = send_command(session, *arguments)
        if "error" in result:
            raise UserError(result["error"])
        return result

    def list_connected_nodes(self) -> set[str]:
        """Return the names of the nodes that are logged in to the server."""
        with self._connect() as session:
            return {client.name for client in session.get_connected_client_list()}

    def list_runs(self) -> list[RunStatus]:
        """Return the status of every run, including those whose first job is still queued."""
        return [RunStatus.model_validate(status) for status in self._run_command("list_runs")["runs"]]

    def get_status(self, run_id: str) -> RunStatus | None:
        """Return None if the server has no run with the full id `run_id`."""
        return next((status for status in self.list_runs() if status.run == run_id), None)

    def fetch_report(self, status: RunStatus) -> Report | None:
        """Return the current report of the run, or None if it has none yet."""
        if status.state == "queued" and len(status.links) == 1:  # The server has not stored this run yet.
            return None
        report = self._run_command("run_report", status.run)["report"]
        return Report.model_validate(report) if report else None

    def stop_run(self, status: RunStatus) -> None:
        """Request that the run stops. Its jobs may take some seconds to end."""
        self._run_command("stop_run", status.run)

    def submit_job(self, job: Job) -> str:
        """Sign and submit `job`, and return NVFlare's job id."""
        with self._connect() as session, tempfile.TemporaryDirectory() as scratch:
            write_job_directory(job, Path(scratch, job.run_id))
            return session.submit_job(str(Path(scratch, job.run_id)))

    def get_job_meta(self, job_id: str) -> dict[str, Any]:
        """Return NVFlare's metadata of the job, including its `status`."""
        with self._connect() as session:
            return session.get_job_meta(job_id)

    def has_job(self, job_id: str) -> bool:
        """Return whether the job is still in the server's job store."""
        with self._connect() as session:
            return bool(session.list_jobs(id_prefix=job_id))

    def download_results(self, job_id: str, output_directory: Path) -> None:
        """Download report.json and, if the run has one, model/ into `output_directory`."""
        with self._connect() as session:
            download_directory = Path(session.download_job_result(job_id))
        output_directory.mkdir(parents=True, exist_ok=True)
        for name in ("model", Report.FILE):
            if (source := download_directory / "workspace" / name).exists():
                shutil.move(source, output_directory / name)
        shutil.rmtree(download_directory)
        if not (output_directory / Report.FILE).exists():
            raise RunError("The server could not archive the results. Free its disk, then run the job again.")
