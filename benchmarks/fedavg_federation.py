"""NVFlare's own FedAvg on this machine, over mutual TLS: the baseline of round.py."""

import io
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Literal, Self

import psutil
import torch
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.client.config import ExchangeFormat
from nvflare.fuel.flare_api.flare_api import new_secure_session
from nvflare.lighter.constants import CtxKey
from nvflare.lighter.impl.cert import CertBuilder
from nvflare.lighter.impl.signature import SignatureBuilder
from nvflare.lighter.impl.static_file import StaticFileBuilder
from nvflare.lighter.impl.workspace import WorkspaceBuilder
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner

from fl_app.flare.allocator import JOB_MALLOC_TUNABLES
from fl_app.flare.patches.client_ip import hide_client_ip
from fl_app.flare.patches.frames import FRAME_SIZE_ENVIRONMENT

# "default" is the unmodified recipe. "best" is tuned for CPU, bytes and latency; "lean" for server memory.
Tuning = Literal["default", "best", "lean"]
Shapes = dict[str, tuple[int, ...]]

HOST, SERVER, ADMIN = "127.0.0.1", "localhost", "admin@example.org"
START_TIMEOUT_S, ROUND_TIMEOUT_S = 180, 900
POLL_S = 0.1
DOWNLOAD_CHUNK_BYTES = 16 << 20  # A third less CPU than the default 2 MiB. Larger chunks gain nothing.

# A FedAvg site that trained this model would have to import it too.
CLIENT_IMPORTS = ["transformers.models.wav2vec2.modeling_wav2vec2"]

# Inline, so that a host imports no benchmark module. It exits when its parent closes stdin.
HOST_SCRIPT = """
import os, runpy, sys, threading
from fl_app.flare.patches.client_ip import hide_client_ip
hide_client_ip()
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


class FedAvgFederation:
    def __init__(self, directory: Path, site_count: int) -> None:
        self.directory = directory.resolve()
        self.sites = [f"site-{number + 1}" for number in range(site_count)]
        with socket.create_server((HOST, 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self._hosts: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        hide_client_ip()
        self._kits = _provision_kits(self.directory, self.sites, self.port)
        with ExitStack() as stack:
            stack.callback(self._kill_hosts)
            self._start_host(SERVER)
            self._wait("the server's port", self._is_listening, START_TIMEOUT_S)
            for name in self.sites:
                self._start_host(name)
            with redirect_stdout(io.StringIO()):  # NVFlare prints a greeting on stdout.
                self._session = new_secure_session(ADMIN, str(self._kits / ADMIN), timeout=START_TIMEOUT_S)
            stack.callback(self._session.close)
            list_connected = self._session.get_connected_client_list
            self._wait("the sites", lambda: len(list_connected()) == len(self.sites), START_TIMEOUT_S, 0.2)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def list_all_processes(self, server_only: bool = False) -> list[psutil.Process]:
        processes = []
        for name, host in self._hosts.items():
            if name == SERVER or not server_only:
                with suppress(psutil.NoSuchProcess):
                    parent = psutil.Process(host.pid)
                    processes += [parent, *parent.children(recursive=True)]
        return processes

    def run_job(self, shapes: Shapes, round_count: int, tuning: Tuning, on_round: Callable) -> None:
        """Call `on_round` with 0 before the submission, and with n when every site has round n's weights."""
        directory = self.directory / "job"
        shutil.rmtree(directory, ignore_errors=True)
        (directory / "received").mkdir(parents=True)
        job = _write_job(directory, shapes, len(self.sites), round_count, tuning)
        on_round(0)
        job_id = self._session.submit_job(str(job))
        for number in range(1, round_count + 1):
            self._wait_for_round(job_id, [directory / "received" / f"{number}.{name}" for name in self.sites])
            on_round(number)
        self._wait("the job's end", lambda: self._has_job_ended(job_id), ROUND_TIMEOUT_S, 0.2)
        self._wait("job cleanup", lambda: len(self.list_all_processes()) == len(self._hosts), 60, 0.2)

    def _wait_for_round(self, job_id: str, markers: list[Path]) -> None:
        next_check_s = time.monotonic() + 5

        def is_received() -> bool:
            nonlocal next_check_s
            if time.monotonic() > next_check_s:
                next_check_s = time.monotonic() + 5
                # A status query costs CPU time and traffic, so none is sent while a job process runs.
                if len(self.list_all_processes(server_only=True)) == 1:
                    self._has_job_ended(job_id)
            return all(marker.exists() for marker in markers)

        self._wait("a round", is_received, ROUND_TIMEOUT_S)

    def _has_job_ended(self, job_id: str) -> bool:
        status = self._session.get_job_meta(job_id)["status"]
        if status.startswith("FINISHED") and status != "FINISHED:COMPLETED":
            raise RuntimeError(f"The FedAvg job ended as {status}. See the logs in {self.directory}.")
        return status == "FINISHED:COMPLETED"

    def _wait(self, event: str, is_done: Callable[[], bool], timeout_s: int, poll_s: float = 0.02) -> None:
        deadline = time.monotonic() + timeout_s
        while not is_done():
            for name, host in self._hosts.items():
                if host.poll() is not None:
                    raise RuntimeError(f"{name} has stopped. See the logs in {self.directory}.")
            if time.monotonic() > deadline:
                raise TimeoutError(f"Waited {timeout_s} s for {event}. See the logs in {self.directory}.")
            time.sleep(poll_s)

    def _is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
            return True
        return False

    def _start_host(self, name: str) -> None:
        kind, scratch = "server" if name == SERVER else "client", self.directory / "scratch" / name
        scratch.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-u", "-c", HOST_SCRIPT, f"nvflare.private.fed.app.{kind}.{kind}_train"]
        command += ["-m", str(self._kits / name), "-s", f"fed_{kind}.json"]
        command += ["--set", "secure_train=true", "org=local", "config_folder=config"]
        command += [] if name == SERVER else [f"uid={name}"]
        environment = os.environ | {
            "TMPDIR": str(scratch),
            "NVFLARE_DATUM_DIR": str(scratch),
            "GLIBC_TUNABLES": JOB_MALLOC_TUNABLES,  # The same tuning as fedasr's job processes.
            "THP_MEM_ALLOC_ENABLE": "1",
            **FRAME_SIZE_ENVIRONMENT,
        }
        with (self.directory / f"{name}.log").open("ab") as log:
            self._hosts[name] = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self._kits / name,
                env=environment,
                start_new_session=True,
            )

    def _kill_hosts(self) -> None:
        processes = self.list_all_processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while self._hosts:
            self._hosts.popitem()[1].communicate()
        psutil.wait_procs(processes, timeout=5)


def _provision_kits(directory: Path, sites: list[str], port: int) -> Path:
    """Return the directory of the kits."""
    participants: list[dict] = [
        {"name": SERVER, "type": "server", "fed_learn_port": port, "default_host": HOST},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": name, "type": "client"} for name in sites),
    ]
    participants = [participant | {"org": "local"} for participant in participants]
    project = prepare_project({"api_version": 3, "name": "fedavg", "participants": participants})
    builders = [WorkspaceBuilder(), StaticFileBuilder(), CertBuilder(), SignatureBuilder()]
    context = Provisioner(str(directory), builders).provision(project, logger=logging.getLogger(__name__))
    if context.get(CtxKey.BUILD_ERROR):
        raise RuntimeError("NVFlare's provisioner failed; its messages are above.")
    kits = Path(context[CtxKey.CURRENT_PROD_DIR])
    resources = (kits / SERVER / "local/resources.json.default").read_text()
    (kits / SERVER / "local/resources.json").write_text(resources.replace("/tmp/nvflare", str(directory)))
    return kits


def _write_job(directory: Path, shapes: Shapes, site_count: int, round_count: int, tuning: Tuning) -> Path:
    is_tuned = tuning != "default"
    dtype = "bfloat16" if is_tuned else "float32"
    plan = {"shapes": shapes, "dtype": dtype, "imports": CLIENT_IMPORTS}
    (directory / "plan.json").write_text(json.dumps(plan))
    weights = {name: torch.randn(shape).to(getattr(torch, dtype)) for name, shape in shapes.items()}
    torch.save(weights, directory / "initial.pt")
    recipe = FedAvgRecipe(
        # The server uses only the checkpoint. A real module would be a second copy of the weights.
        model={"class_path": "torch.nn.Identity"},
        initial_ckpt=str(directory / "initial.pt"),
        min_clients=site_count,
        num_rounds=round_count,
        train_script=str(Path(__file__).resolve().with_name("fedavg_client.py")),
        train_args=str(directory),
        server_expected_format=ExchangeFormat.PYTORCH if is_tuned else ExchangeFormat.NUMPY,
        enable_tensor_disk_offload=tuning == "lean",
        server_memory_gc_rounds=int(tuning == "lean"),
    )
    if is_tuned:
        recipe.add_server_config({"server": {"task_request_interval": POLL_S}})
    if tuning == "best":
        recipe.add_server_config({"tensor_download_chunk_size": DOWNLOAD_CHUNK_BYTES})
        recipe.add_client_config({"tensor_download_chunk_size": DOWNLOAD_CHUNK_BYTES})
    recipe.export(str(directory))
    if is_tuned:  # The recipe does not expose this argument of FedAvg.
        file = directory / recipe.name / "app/config/config_fed_server.json"
        config = json.loads(file.read_text())
        config["workflows"][0]["args"]["task_check_period"] = POLL_S
        file.write_text(json.dumps(config, indent=2))
    return directory / recipe.name
