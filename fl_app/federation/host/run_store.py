"""A run's directory at one host, with its permanent models and its temporary checkpoints."""

import shutil
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import get_args

from safetensors import SafetensorError

from fl_app.common.files import atomic_write
from fl_app.errors import UserError
from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.host.direct_write import write_tensors_direct
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import TrainedModelName
from fl_app.models.base_weights import BASE_FILE_PATTERN, BASE_INDEX_NAME, store_base_tensors
from fl_app.models.checkpoint import Checkpoint, Tensors, read_tensors, write_tensors
from fl_app.models.lora import list_adapted_modules
from fl_app.models.memory_map import MappedFile, list_mapped_files
from fl_app.models.model_files import FROZEN_WEIGHTS_NAME
from fl_app.models.tensor_files import TRANSFORMERS_METADATA

BUSY_LOCK_NAME = "busy"
# Their contents are deleted automatically, so the names must not collide with a user's in state_dir.
SCRATCH_DIRECTORY_NAME, JOB_STORE_NAME = "fedasr-tmp", "fedasr-jobs"


def _read_if_intact(file: Path) -> Tensors | None:
    try:
        return read_tensors(file)
    except (FileNotFoundError, SafetensorError):
        return None


def check_weights_unchanged(files: Iterable[MappedFile]) -> None:
    """Raise RequestRejected if one of the memory-mapped `files` of a model has been overwritten."""
    for file in files:
        if file.has_changed():
            message = f"{file.path}: the model has changed since the job began. Restore it."
            raise RequestRejected(ErrorCode.MODEL_INVALID, message)


class RunStore:
    """The files of the run `run_id` under a host's `state_dir`."""

    def __init__(self, state_dir: Path, run_id: str) -> None:
        self.run_id = run_id
        self.directory = state_dir / "runs" / run_id
        self.checkpoint_directory = self.directory / "checkpoints"
        self.model_directory = self.directory / "models"
        self.hypothesis_directory = self.directory / "heard"

    def save_checkpoint(self, name: str, tensors: Tensors) -> None:
        """Write the checkpoint `name` atomically."""
        with atomic_write(self.checkpoint_directory / f"{name}.safetensors") as temporary_path:
            write_tensors_direct(temporary_path, tensors)

    def load_checkpoint(self, name: str) -> Tensors | None:
        """Return the checkpoint `name`, or None if it is missing or damaged."""
        return _read_if_intact(self.checkpoint_directory / f"{name}.safetensors")

    def list_checkpoint_numbers(self, prefix: str) -> list[int]:
        """Return each N for which there is a checkpoint `prefix`-N, highest first."""
        files = self.checkpoint_directory.glob(f"{prefix}-*")
        suffixes = (file.stem.removeprefix(f"{prefix}-") for file in files)
        return sorted((int(suffix) for suffix in suffixes if suffix.isdecimal()), reverse=True)

    def delete_checkpoints(self, prefix: str = "", keep: Collection[str] = ()) -> None:
        """Delete the checkpoints that start with `prefix` and are not in `keep`, and any partial writes."""
        for file in self.checkpoint_directory.glob(f"{prefix}*.safetensors"):
            if file.stem not in keep:
                file.unlink()
        for partial_write in self.checkpoint_directory.glob(".partial-*"):
            shutil.rmtree(partial_write)

    def save_model(self, name: TrainedModelName, frozen: Checkpoint, weights: FlatWeights) -> None:
        """Store a finished model. The models of a run share hard-linked files of `frozen` tensors."""
        directory = self.model_directory / name
        if directory.exists():
            if (stored := self.load_model_weights(name)) and stored.hash == weights.hash:
                return
            # The stored model is damaged, or its corpus has changed since. Models are never deleted.
            directory.rename(f"{directory}-replaced-{time.time_ns()}")
        with atomic_write(directory) as temporary_path:
            frozen.write_json_files(temporary_path)
            write_tensors(temporary_path / "model.safetensors", weights.tensors, TRANSFORMERS_METADATA)
            if sibling := self._find_model(*get_args(TrainedModelName)):
                for pattern in (FROZEN_WEIGHTS_NAME, BASE_INDEX_NAME, BASE_FILE_PATTERN):
                    for path in sibling.glob(pattern):
                        (temporary_path / path.name).hardlink_to(path)
            else:
                self._store_frozen_tensors(temporary_path, frozen, weights)

    def _store_frozen_tensors(self, directory: Path, frozen: Checkpoint, weights: FlatWeights) -> None:
        tensors = frozen.tensors
        check_weights_unchanged(files := list_mapped_files(tensors.values()))
        if list_adapted_modules(weights.tensors):
            stored_paths = list(self.directory.parent.glob(f"*/models/[!.]*/{BASE_FILE_PATTERN}"))
            tensors = store_base_tensors(directory, tensors, stored_paths)
        write_tensors(directory / FROZEN_WEIGHTS_NAME, tensors)
        check_weights_unchanged(files)

    def load_model_weights(self, name: TrainedModelName) -> FlatWeights | None:
        """Return the trained weights of a finished model, or None if it is missing or damaged."""
        tensors = _read_if_intact(self.model_directory / name / "model.safetensors")
        return FlatWeights(tensors) if tensors else None

    def find_main_model(self) -> Path | None:
        """Return the directory of the model that every node stores: the federated one, else the pooled."""
        return self._find_model("federated", "pooled")

    def _find_model(self, *names: str) -> Path | None:
        return next(filter(Path.exists, (self.model_directory / name for name in names)), None)


def list_stored_runs(state_dir: Path) -> list[RunStore]:
    """Return the runs under `state_dir`, least recently modified first."""
    directories = sorted(state_dir.glob("runs/*-" + "[0-9a-f]" * 12), key=lambda path: path.stat().st_mtime)
    return [RunStore(state_dir, directory.name) for directory in directories]


def find_run(runs: Collection[RunStore], query: str, *, allow_partial_name: bool = True) -> RunStore:
    """Return the run that `query` identifies, as `resolve_run_id` does."""
    runs_by_id = {run.run_id: run for run in runs}
    return runs_by_id[resolve_run_id(runs_by_id, query, allow_partial_name=allow_partial_name)]


def resolve_run_id(run_ids: Collection[str], query: str, *, allow_partial_name: bool = True) -> str:
    """Return the one id that equals `query`, else has it as its job name, else starts with it.

    Without `allow_partial_name`, a prefix must contain the whole job name. Raises UserError otherwise.
    """
    if query in run_ids:
        return query
    job_names = {run_id: run_id.rpartition("-")[0] for run_id in run_ids}
    matches = [run_id for run_id, name in job_names.items() if name == query] or [
        run_id
        for run_id, name in job_names.items()
        if query and run_id.startswith(query) and (allow_partial_name or query.startswith(name))
    ]
    if len(matches) > 1:
        raise UserError(f"Several runs match {query}. Give one of: {', '.join(matches)}.")
    if not matches:
        raise UserError(f"There is no run {query}. Found: {', '.join(run_ids) or 'none'}.")
    return matches[0]
