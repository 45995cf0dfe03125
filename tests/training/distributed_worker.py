"""One of two CPU processes that share each step through Accelerate."""

import os
import sys
from pathlib import Path

import torch

from fl_app.training.schedule import TrainingStep
from tests.tiny import build_tiny_checkpoint
from tests.training.helpers import build_trainer


def compute_step_gradients(directory):
    checkpoint, _ = build_tiny_checkpoint("xls-r", layerdrop=0.5, mask_time_prob=0.2)
    trainer = build_trainer(directory, checkpoint, ["bad cab", "face", "deaf bed"])
    parameters, results = trainer.model.trainable_parameters, []
    for indices in ([0, 1, 2], [1]):  # The second step leaves one process idle.
        loss = trainer.compute_gradients(TrainingStep((len(indices),), indices, 0))
        results.append({"loss": loss} | {name: parameter.grad for name, parameter in parameters.items()})
        for parameter in parameters.values():
            parameter.grad = None
    return results


if __name__ == "__main__":
    directory, rank = Path(sys.argv[1]), sys.argv[2]
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    torch.distributed.init_process_group("gloo", f"file://{directory}/store", rank=int(rank), world_size=2)
    torch.save(compute_step_gradients(directory / rank), directory / f"{rank}.pt")
    torch.distributed.destroy_process_group()
