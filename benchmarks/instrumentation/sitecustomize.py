"""Loaded into the sites of a benchmark, to time and serialize their work without changing it."""

import ctypes
import fcntl
import os
import sys
import time
from pathlib import Path


def log_cpu_time(owner: type, method_name: str, log_path: Path) -> None:
    """Patch the method to append the CPU seconds of each call to `log_path`."""
    method = getattr(owner, method_name)

    def call_timed(*arguments, **options):
        start_s = time.thread_time()
        result = method(*arguments, **options)
        with log_path.open("a") as file:
            print(time.thread_time() - start_s, file=file)
        return result

    setattr(owner, method_name, call_timed)


def serialize_calls(owner: type, method_name: str, lock_path: Path) -> None:
    """Patch the method to hold a lock: one machine cannot hold every site's gradients and optimizer state."""
    method = getattr(owner, method_name)

    def call_locked(*arguments):
        with lock_path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            result = method(*arguments)
            ctypes.CDLL(None).malloc_trim(0)
        return result

    setattr(owner, method_name, call_locked)


def release_after_saving(store_class: type) -> None:
    """Patch the optimizer store to keep no state in memory, which the next site to train needs."""
    save_state = store_class.save_state

    def save_and_release(store, *arguments):
        save_state(store, *arguments)
        store.release_memory()

    store_class.save_state = save_and_release


def patch_site(directory: Path) -> None:
    from fl_app.models.environment import configure_torch_environment

    configure_torch_environment()  # The imports below load torch before the job's entry point runs.
    from fl_app.federation.host.run_store import RunStore
    from fl_app.federation.site.attestation import Attestor
    from fl_app.federation.site.node import Node
    from fl_app.federation.site.optimizer_store import OptimizerStore
    from fl_app.training.trainer import Trainer

    log_cpu_time(Trainer, "train_round", directory / "training")
    for method_name in ("save_checkpoint", "load_checkpoint", "delete_checkpoints"):
        log_cpu_time(RunStore, method_name, directory / "optimizer")
    if "FEDASR_BENCHMARK_SERIALIZED" in os.environ:
        release_after_saving(OptimizerStore)
        serialize_calls(Node, "_train", directory / "lock")
        serialize_calls(Attestor, "countersign", directory / "lock")


if "fl_app.flare.site.job_process" in sys.orig_argv:
    patch_site(Path(os.environ["FEDASR_BENCHMARK_DIR"]))
