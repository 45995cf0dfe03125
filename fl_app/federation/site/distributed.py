"""Runs a round at a site, in the node's process or data-parallel in one process per GPU."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import multiprocessing

from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.replies import TrainingStatistics
from fl_app.models.checkpoint import Tensors, read_tensors, write_tensors
from fl_app.training.examples import AudioChanged
from fl_app.training.trainer import Trainer, TrainingDiverged

_EXIT_STATUSES = {
    ErrorCode.NON_FINITE: 3,
    ErrorCode.OUT_OF_MEMORY: 4,
    ErrorCode.MODEL_INVALID: 5,
    ErrorCode.CORPUS_CHANGED: 6,
}

RoundResult = tuple[Tensors, Tensors, TrainingStatistics]  # Weights, optimizer state and statistics.


@dataclass(frozen=True)
class RoundTask:
    """One round of training. `schedule_index` is its 1-based position in the learning rate schedule."""

    schedule_index: int
    seed: int

    def run_round(
        self, trainer: Trainer, weights: Tensors, optimizer: Tensors, progress: Callable[[float], None]
    ) -> RoundResult:
        """Train in this process. The `optimizer` state is emptied, so that its memory can be freed."""
        trainer.model.set_weights(weights)
        trainer.set_state(optimizer)
        optimizer.clear()
        try:
            outcome = trainer.train_round(self.schedule_index, self.seed, progress)
        except TrainingDiverged as error:
            raise RequestRejected(ErrorCode.NON_FINITE, str(error)) from error
        except AudioChanged as error:
            raise RequestRejected(ErrorCode.CORPUS_CHANGED, str(error)) from error
        return trainer.model.get_weights(), trainer.get_state(), TrainingStatistics(**vars(outcome))


@dataclass(frozen=True)
class DistributedTrainer:
    """Spawns its workers for each round, so that a crash fails only that round and cannot hang the node."""

    process_count: int
    scratch_directory: Path
    create_trainer: Callable[[], Trainer]  # Pickled, and called in each worker.

    def run_round(
        self, task: RoundTask, weights: Tensors, optimizer: Tensors, progress: Callable[[float], None]
    ) -> RoundResult:
        """Run `task` in the workers, which exchange tensors with this process through files."""
        self.scratch_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch_directory) as name:
            directory = Path(name)
            write_tensors(directory / "weights", weights)
            write_tensors(directory / "optimizer", optimizer)
            optimizer.clear()
            self._run_workers(task, directory, progress)
            statistics = TrainingStatistics.model_validate_json((directory / "statistics").read_bytes())
            new_weights = read_tensors(directory / "new-weights")
            return new_weights, read_tensors(directory / "new-optimizer"), statistics

    def _run_workers(self, task: RoundTask, directory: Path, progress: Callable[[float], None]) -> None:
        fraction = multiprocessing.get_context("spawn").RawValue("d", 0)
        arguments = (task, directory, fraction)
        workers = multiprocessing.spawn(self._run_worker, arguments, self.process_count, join=False)
        try:
            reported_fraction = 0.0
            while not workers.join(timeout=0.5):
                if fraction.value != reported_fraction:  # Reporting an unchanged value would hide a stall.
                    progress(reported_fraction := fraction.value)
        except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException):
            for code, exit_status in _EXIT_STATUSES.items():
                if any(process.exitcode == exit_status for process in workers.processes):
                    raise RequestRejected(code, "The error occurred in a training process.") from None
            raise
        finally:
            for process in workers.processes:
                process.kill()
                process.join()

    def _run_worker(self, rank: int, task: RoundTask, directory: Path, fraction: Any) -> None:
        size = self.process_count
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
        # The rendezvous is a file and the traffic is on loopback, so the site opens no port to its network.
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        torch.distributed.init_process_group(backend, f"file://{directory}/store", rank=rank, world_size=size)
        try:
            weights, optimizer, statistics = task.run_round(
                self.create_trainer(),
                read_tensors(directory / "weights"),
                read_tensors(directory / "optimizer"),
                lambda value: setattr(fraction, "value", value),
            )
        except torch.OutOfMemoryError:
            sys.exit(_EXIT_STATUSES[ErrorCode.OUT_OF_MEMORY])
        except RequestRejected as error:
            if error.code in _EXIT_STATUSES:
                sys.exit(_EXIT_STATUSES[error.code])
            raise
        if rank == 0:
            write_tensors(directory / "new-weights", weights)
            write_tensors(directory / "new-optimizer", optimizer)
            (directory / "statistics").write_text(statistics.model_dump_json())
        torch.distributed.destroy_process_group()
