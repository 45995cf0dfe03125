"""The job directory that NVFlare deploys, and the check that a deployed directory contains nothing else."""

import base64
import json
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from nvflare.apis.app_validation import AppValidator

from fl_app.common.json_record import dump_for_hash
from fl_app.federation.protocol.job import Job
from fl_app.flare.entry_points import EntryPoint
from fl_app.kit.keys import get_subject_field

_SUBMITTER_CERTIFICATE = ".__nvfl_submitter.crt"
_SIGNING_FILES = (".__nvfl_sig.json", _SUBMITTER_CERTIFICATE)
_SERVER_CONFIG, _CLIENT_CONFIG = "config/config_fed_server.json", "config/config_fed_client.json"
_MAX_CONFIG_BYTES = 1 << 20


def decode_job(encoded_job: str) -> Job:
    """Parse the base64 argument that a job directory passes to the controller and the executor."""
    return Job.model_validate_json(base64.b64decode(encoded_job, validate=True))


def read_submitter(app_directory: Path) -> str | None:
    """Return the name in the certificate against which NVFlare verified the deployed app's signature."""
    if not (file := app_directory / _SUBMITTER_CERTIFICATE).exists():
        return None
    return get_subject_field(x509.load_pem_x509_certificate(file.read_bytes()))


def _render_app_files(encoded_job: str) -> dict[str, str]:
    workflow = {"id": "fedasr", "path": EntryPoint.CONTROLLER, "args": {"job": encoded_job}}
    executor = {"path": EntryPoint.EXECUTOR, "args": {"job": encoded_job}}
    configs = {
        _SERVER_CONFIG: {
            "format_version": 2,
            "server": {"task_request_interval": 0.25},
            "workflows": [workflow],
        },
        _CLIENT_CONFIG: {"format_version": 2, "executors": [{"tasks": ["*"], "executor": executor}]},
    }
    return {name: json.dumps(config, indent=2) for name, config in configs.items()}


def write_job_directory(job: Job, directory: Path) -> None:
    """Write `job` to `directory` in the form that NVFlare's `submit_job` takes."""
    # Encoded because NVFlare reads a nested `name` as a class name, and expands {$VARIABLES} in any string.
    encoded_job = base64.b64encode(json.dumps(dump_for_hash(job), separators=(",", ":")).encode()).decode()
    (directory / "app" / "config").mkdir(parents=True, exist_ok=True)
    for name, text in _render_app_files(encoded_job).items():
        (directory / "app" / name).write_text(text)
    meta = {"name": job.run_id, "deploy_map": {"app": ["@ALL"]}, "min_clients": 1, "resource_spec": {}}
    (directory / "meta.json").write_text(json.dumps(meta, indent=2))


class JobValidator(AppValidator):
    """Accepts an app only if it is, byte for byte, what `fedasr job build` writes for some job."""

    def validate(self, app_folder: str) -> tuple[str, dict]:
        """Return an error message, which is empty for a valid app, and no authorization context."""
        app = Path(app_folder)
        paths = {path for path in app.rglob("*") if path.name not in _SIGNING_FILES} - {app / "config"}
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            if len(paths) == 2 and all(path.stat().st_size < _MAX_CONFIG_BYTES for path in paths):
                files = {path.relative_to(app).as_posix(): path.read_text() for path in paths}
                encoded_job = json.loads(files[_CLIENT_CONFIG])["executors"][0]["executor"]["args"]["job"]
                decode_job(encoded_job)
                if files == _render_app_files(encoded_job):
                    return "", {}
        return "not a directory written by `fedasr job build` of this release; no other job is allowed", {}
