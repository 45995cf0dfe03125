"""A job's torch model and feature cache, which a node and each of its training processes build."""

from collections.abc import Sequence

import torch

from fl_app.federation.host.config import SiteSettings
from fl_app.federation.host.initial_model import InitialModel
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.models.model_files import CheckpointError
from fl_app.training.examples import Example
from fl_app.training.feature_cache import FeatureCache
from fl_app.training.packing import DEFAULT_PACK_S, PackBudget
from fl_app.training.trainer import Trainer


class ModelRuntime:
    """Loads the job's model. If neither it nor `final_delimiter` gives the label convention, detects that."""

    def __init__(
        self, job: Job, settings: SiteSettings, revision: str | None, final_delimiter: bool | None = None
    ) -> None:
        if settings.threads:
            torch.set_num_threads(settings.threads)
        self.initial_model = InitialModel(job, settings, revision)
        self.weights = self.initial_model.load_weights()
        checkpoint = self.initial_model.to_checkpoint(self.weights)
        try:
            self.model = checkpoint.family.load_model(checkpoint, job.training.layers)
            if checkpoint.alphabet.final_delimiter is None:
                self.initial_model.set_final_delimiter(
                    self.model.detect_final_delimiter() if final_delimiter is None else final_delimiter
                )
        except CheckpointError as error:
            raise RequestRejected(ErrorCode.MODEL_INVALID, str(error)) from error
        self.model.alphabet = self.initial_model.frozen.alphabet
        max_pack_s = settings.max_pack_s or DEFAULT_PACK_S[self.model.device.type]
        self.pack_budget = PackBudget(max_pack_s)
        cache_bytes, check_model = int(settings.cache_gb * 1e9), self.initial_model.check_unchanged
        self.cache = FeatureCache(settings.cache_root, self.model, cache_bytes, max_pack_s, check_model)

    def create_trainer(self, examples: Sequence[Example], job: Job) -> Trainer:
        """Return a trainer with the recipe and the round count of `job`."""
        return Trainer(self.model, self.cache, examples, job.training, job.rounds, self.pack_budget)


def create_worker_trainer(
    job: Job,
    settings: SiteSettings,
    initial_model_hash: str,
    revision: str | None,
    final_delimiter: bool | None,
    examples: Sequence[Example],
) -> Trainer:
    """Load the model in a training process, and check that it is the one that the node loaded."""
    runtime = ModelRuntime(job, settings, revision, final_delimiter)
    if runtime.initial_model.hash != initial_model_hash:
        raise RequestRejected(ErrorCode.MODEL_INVALID, "The model has changed since the job began.")
    return runtime.create_trainer(examples, job)
