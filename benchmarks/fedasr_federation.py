"""A real fedasr federation on loopback, whose sites have a few short clips of noise."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, Self
from unittest.mock import patch

import psutil
from inputs import write_noise_corpus

from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.protocol.run_status import JobProgress
from fl_app.flare.admin.session import AdminSession, DisconnectedError
from fl_app.provisioning.local_federation import ENGINEER, SERVER, LocalFederation, provision_local_kits


def _has_job_ended(admin: AdminSession, job_id: str) -> bool:
    try:
        return admin.get_job_meta(job_id)["status"].startswith("FINISHED")
    except DisconnectedError:  # The reply can time out while every site on this machine saves its model.
        return False


def _has_round_started(run_directory: Path, round_number: int) -> bool:
    if not (progress := JobProgress.read(run_directory)):
        return False
    if progress.state not in ("running", "finished"):
        raise RuntimeError(f"The run's state is {progress.state}. {progress.cause}")
    return progress.state == "finished" or (progress.event.round or 0) >= round_number


class FedasrFederation(LocalFederation):
    """With `serialized`, only one site trains at a time."""

    def __init__(
        self,
        directory: Path,
        site_count: int,
        models: Mapping[str, Path],
        *,
        clip_count: int = 1,
        clip_s: float = 0.5,
        serialized: bool = False,
    ) -> None:
        self._directory = directory
        self._environment = {"PYTHONPATH": str(Path(__file__).with_name("instrumentation"))}
        self._environment["FEDASR_BENCHMARK_DIR"] = str(directory)
        self._environment |= {"FEDASR_BENCHMARK_SERIALIZED": "1"} if serialized else {}
        server = {"models": [{"name": name, "folder": str(model)} for name, model in models.items()]}
        policy = {"threads": 1, "min_round_utterances": 1, "min_utterances": 1, "max_unapproved_jobs": 1000}
        nodes = {}
        for index in range(site_count):
            corpus = write_noise_corpus(directory / f"corpus-{index}", clip_count, clip_s, index)
            nodes[f"site-{index}"] = server | policy | {"corpora": [str(corpus)]}
        super().__init__(provision_local_kits(directory / "kits", nodes, server))
        self.port = self.kits[SERVER].nvflare_config["servers"][0]["admin_port"]

    def __enter__(self) -> Self:
        try:
            with patch.dict(os.environ, self._environment):
                self.start()
            with closing(AdminSession(self.kits[ENGINEER])) as admin:
                self._wait_until(lambda: len(admin.list_connected_nodes()) == len(self.processes) - 1, 0.5)
        except BaseException:
            self.__exit__()
            raise
        return self

    def list_all_processes(self, server_only: bool = False) -> list[psutil.Process]:
        names = [SERVER] if server_only else list(self.processes)
        return [process for name in names for process in self.list_processes(name)]

    def read_cpu_s(self, activity: Literal["training", "optimizer"]) -> float:
        """Return all sites' CPU time so far in training, or in saving and loading optimizer state."""
        log_path = self._directory / activity
        return sum(map(float, log_path.read_text().split())) if log_path.exists() else 0

    def run_job(self, job: Job, on_round: Callable[[int], None], download_path: Path | None = None) -> Report:
        """Call `on_round` with 0 just before the submission, and with n when round n starts."""
        run_directory = RunStore(self.kits[SERVER].load_settings().state_dir, job.run_id).directory
        with closing(AdminSession(self.kits[ENGINEER])) as admin:
            admin.list_connected_nodes()  # Logs in, which is not part of the measurement.
            on_round(0)
            job_id = admin.submit_job(job)
            for round_number in range(1, job.rounds + 1):
                self._wait_until(partial(_has_round_started, run_directory, round_number), 0.02)
                on_round(round_number)
            self._wait_until(partial(_has_job_ended, admin, job_id), 0.5)
            if download_path:
                admin.download_results(job_id, download_path)
        report, site_count = Report.read(run_directory), len(self.processes) - 1
        if not (report and report.is_complete) or any(
            record.outcome != "kept" or len(record.roster) < site_count for record in report.rounds
        ):
            raise RuntimeError(f"Not every site took part in every round: {report and report.rounds}")
        return report

    def _wait_until(self, condition: Callable[[], bool], interval_s: float) -> None:
        while not condition():
            self.require_alive()
            time.sleep(interval_s)
