"""Finds, verifies and initializes the model that a job names."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from fl_app.errors import UserError
from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.host.config import AllowedModel, HostSettings
from fl_app.federation.host.run_store import RunStore, check_weights_unchanged, find_run, list_stored_runs
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import RUN_MODEL_PREFIX, Job
from fl_app.models.checkpoint import Checkpoint, read_checkpoint
from fl_app.models.hashing import hash_checkpoint, hash_model_directory
from fl_app.models.hub import ModelUnavailable, download_snapshot, get_revision
from fl_app.models.initialization import initialize_checkpoint, list_trainable_names
from fl_app.models.memory_map import list_mapped_files, release_pages
from fl_app.models.model_files import CheckpointError


class InitialModel:
    """The initial model of a run, at the hub commit `revision`. Its frozen tensors are memory-mapped."""

    def __init__(self, job: Job, settings: HostSettings, revision: str | None = None) -> None:
        self._job, self._directory = job, _find_model_directory(job, settings, revision)
        self.revision = get_revision(self._directory)
        checkpoint, trainable_names = self._read()
        self.hash = hash_checkpoint(checkpoint)
        weights = _extract_weights(checkpoint, trainable_names)
        self._mapped_files = list_mapped_files(checkpoint.tensors.values())
        self.frozen, self.weights_hash = checkpoint, weights.hash
        self._preloaded_weights: FlatWeights | None = weights

    def load_weights(self) -> FlatWeights:
        """Return the trainable tensors, which the caller owns. Every call but the first rereads the disk."""
        weights, self._preloaded_weights = self._preloaded_weights, None
        if weights is None:
            weights = _extract_weights(*self._read())
        self.check_unchanged()
        if weights.hash != self.weights_hash:
            message = f"{self._directory}: the model has changed since the job began. Restore it."
            raise RequestRejected(ErrorCode.MODEL_INVALID, message)
        return weights

    def check_unchanged(self) -> None:
        """Raise RequestRejected if a file that holds frozen tensors has been overwritten."""
        check_weights_unchanged(self._mapped_files)

    def to_checkpoint(self, weights: FlatWeights) -> Checkpoint:
        """Combine the frozen tensors with the trainable `weights`, without copying either."""
        self.check_unchanged()
        return replace(self.frozen, tensors=self.frozen.tensors | weights.tensors)

    def set_final_delimiter(self, final_delimiter: bool | None) -> None:
        """Record whether labels end with the word delimiter."""
        alphabet = replace(self.frozen.alphabet, final_delimiter=final_delimiter)
        self.frozen = replace(self.frozen, alphabet=alphabet)

    def _read(self) -> tuple[Checkpoint, list[str]]:
        job = self._job
        try:
            checkpoint = read_checkpoint(self._directory)
            checkpoint = initialize_checkpoint(checkpoint, job.alphabet_characters, job.training, job.seed)
            trainable_names = list_trainable_names(checkpoint, job.training.layers)
        except CheckpointError as error:
            raise RequestRejected(ErrorCode.MODEL_INVALID, str(error)) from error
        if not any(token.isalpha() and len(token) == 1 for token in checkpoint.alphabet.tokens):
            message = "The model has no alphabet. List `letters` in the job."
            raise RequestRejected(ErrorCode.MODEL_INVALID, message)
        return checkpoint, trainable_names


def _extract_weights(checkpoint: Checkpoint, names: list[str]) -> FlatWeights:
    """Move `names` out of `checkpoint`. Copying one at a time keeps few mapped pages resident."""
    tensors = {}
    for name in names:
        tensor = checkpoint.tensors.pop(name)
        tensors[name] = tensor if tensor.flags.writeable else tensor.copy()
        release_pages([tensor])
    return FlatWeights(tensors)


def _find_model_directory(job: Job, settings: HostSettings, revision: str | None) -> Path:
    if allowed_model := next((model for model in settings.models if model.name == job.model), None):
        return locate_model(allowed_model, revision)
    if not job.model.startswith(RUN_MODEL_PREFIX):
        raise RequestRejected(ErrorCode.MODELS, f"{job.model} is not listed under `models`.")
    return cast(Path, find_earlier_run(job, settings).find_main_model())


def find_earlier_run(job: Job, settings: HostSettings) -> RunStore:
    """Return the finished run that `job.model` names as `run:NAME`."""
    runs = list_stored_runs(settings.state_dir)
    finished_runs = [run for run in runs if run.find_main_model() and run.run_id != job.run_id]
    try:
        # A host that lacks the run `first` must not resolve that name to its run `first-b`.
        return find_run(finished_runs, job.model.removeprefix(RUN_MODEL_PREFIX), allow_partial_name=False)
    except UserError as error:
        raise RequestRejected(ErrorCode.MODEL_UNAVAILABLE, str(error)) from error


def locate_model(model: AllowedModel, revision: str | None = None) -> Path:
    """Return the model's directory and check its pinned hash. Download it only if it has no `folder`."""
    try:
        directory = model.folder or download_snapshot(model.name, revision)
    except ModelUnavailable as error:
        raise RequestRejected(ErrorCode.MODEL_UNAVAILABLE, str(error)) from error
    if not directory.is_dir():
        message = f"{directory}: no such directory. Correct the `folder` of the model {model.name}."
        raise RequestRejected(ErrorCode.MODEL_UNAVAILABLE, message)
    if model.sha256 and (actual_hash := hash_model_directory(directory)) != model.sha256.lower():
        message = f"{directory}: expected the pinned sha256 {model.sha256}, found {actual_hash}."
        raise RequestRejected(ErrorCode.MODEL_INVALID, message)
    return directory
