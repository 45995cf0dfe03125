"""Trains and scores a job's models on real corpora, in one process. Results are cached on disk."""

import gc
import json
import logging
import shutil
import time
from pathlib import Path

from inputs import locate_base_model, write_csv
from table import print_progress

from fl_app.common.files import atomic_write
from fl_app.federation.aggregation.flat_weights import FlatWeights
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.job import Job
from fl_app.federation.site.local_training import train_locally
from fl_app.federation.site.randomness import TrainingRandomness
from fl_app.federation.site.training_session import TrainingSession
from tests.federation.harness import Federation

SiteWers = list[float]  # In percent, one for each site.
_SILENT_LOGGER = logging.Logger("unused", logging.ERROR)


def override_settings(job: Job, overrides: dict[str, object]) -> Job:
    """Return `job` with `overrides` applied. Their keys are dotted, as in `training.epochs`."""
    settings = job.model_dump()
    for key, value in overrides.items():
        section, _, name = key.rpartition(".")
        (settings[section] if section else settings)[name] = value
    return Job.model_validate(settings)


class Experiment:
    """One site for each of `corpora`, with results in `directory` and features in `cache`."""

    def __init__(self, corpora: list[Path], directory: Path, cache: Path) -> None:
        self.corpora, self._directory, self._cache = corpora, directory, cache
        self._scorers: dict[str, list[TrainingSession]] = {}

    def split_for_validation(self, job: Job) -> "Experiment":
        """Return an experiment in which half of each site's training speakers form its test part."""
        split_job = _limit_test_set(override_settings(job, {"data.validation_share": 0.5}))
        directory = self._directory / f"validation-{job.data.max_train_minutes or 'all'}"
        for corpus in self.corpora:
            if (directory / corpus.name).exists():
                continue
            dataset = self._open_session(split_job, [corpus]).dataset
            with atomic_write(directory / corpus.name) as root:
                for part, examples in ((root / "train", dataset.train), (root / "test", dataset.validation)):
                    part.mkdir(parents=True)
                    rows = [(Path(shutil.copy(item.clip.path, part)).name, item.text) for item in examples]
                    write_csv(part / "metadata.csv", rows)
        return Experiment([directory / corpus.name for corpus in self.corpora], directory, self._cache)

    def get_wers(self, job: Job, model: str) -> dict[str, SiteWers]:
        """Return one row of WERs, or, if `model` is `site`, one row for each site's own model."""
        job = _remove_irrelevant_settings(job, model)
        path = self._directory / "rates" / f"{model}-{job.hash[:16]}.json"
        if not path.exists():
            start_s = time.process_time()
            wers = self._measure_wers(job, model)
            print_progress(f"{model}: {(time.process_time() - start_s) / 60:.1f} CPU-minutes")
            with atomic_write(path) as temporary_path:
                temporary_path.write_text(json.dumps({"job": job.model_dump(), "rates": wers}))
        return json.loads(path.read_text())["rates"]

    def _measure_wers(self, job: Job, model: str) -> dict[str, SiteWers]:
        scorers, training_job = self._get_scorers(job), _limit_test_set(job)
        if model == "site":
            models = ((corpus.name, self._train_locally(training_job, [corpus])) for corpus in self.corpora)
            return {name: [_compute_wer(scorer, weights) for scorer in scorers] for name, weights in models}
        if model == "personalised":
            site_weights = (
                self._train_locally(training_job.personalisation_job, [corpus], self._train_federated(job))
                for corpus in self.corpora
            )
            return {model: list(map(_compute_wer, scorers, site_weights))}
        if model == "federated":
            weights = self._train_federated(job)
        elif model == "pooled":
            weights = self._train_locally(training_job, self.corpora)
        else:
            weights = scorers[0].initial_model.load_weights()
        return {model: [_compute_wer(scorer, weights) for scorer in scorers]}

    def _train_federated(self, job: Job) -> FlatWeights:
        job = _limit_test_set(_remove_irrelevant_settings(job, "federated"))
        directory = self._directory / "federations" / job.hash[:16]
        policy = {"cache_dir": self._cache, "allow_unmasked_updates": True, "default_policy": True}
        federation = Federation(directory, locate_base_model(), self.corpora, model_name=job.model, **policy)
        federation.disable_traffic_log()
        if not federation.get_store("server", job).find_main_model():
            federation.run(job)
            federation.nodes.clear()
            gc.collect()  # Each node holds a model, in a reference cycle.
            for settings in federation.settings.values():
                shutil.rmtree(settings.state_dir)
        return federation.get_store("server", job).load_model_weights("federated")

    def _train_locally(self, job: Job, corpora: list[Path], start: FlatWeights | None = None) -> FlatWeights:
        session = self._open_session(job, corpora)
        session.weights = start or session.weights
        store, checkpoint_name = RunStore(self._directory / "alone", job.run_id), f"{time.time_ns()}"
        randomness = TrainingRandomness(job.seed, resamples=len(corpora) > 1)
        train_locally(job, session, store, checkpoint_name, randomness, lambda _: None)
        store.delete_checkpoints(checkpoint_name)
        return session.weights

    def _get_scorers(self, job: Job) -> list[TrainingSession]:
        job = _remove_irrelevant_settings(job, "initial")
        if job.hash not in self._scorers:
            self._scorers = {job.hash: [self._open_session(job, [corpus]) for corpus in self.corpora]}
        return self._scorers[job.hash]

    def _open_session(self, job: Job, corpora: list[Path]) -> TrainingSession:
        role = "pooled" if len(corpora) > 1 else "site"
        settings = SiteSettings.model_validate(
            {"role": role, "corpora": corpora, "models": [job.model], "threads": 1}
            | {"state_dir": self._directory / "alone", "cache_dir": self._cache}
            | {"min_round_utterances": 1, "min_utterances": 1}
        )
        job = override_settings(job, {"trains": role, "personalisation": {}})
        session = TrainingSession(job, settings, _SILENT_LOGGER)
        session.load_dataset(lambda _: None)
        return session


def _remove_irrelevant_settings(job: Job, model: str) -> Job:
    """Reset the settings that cannot affect `model`, so that trials which differ only in them share it."""
    keys = {"name", "model", "language", "letters", "data", "training"}
    if model == "initial":
        training = job.training.model_dump(include={"layers", "mask_time_prob"})  # These select the tensors.
        return Job.model_validate(job.model_dump(include=keys) | {"training": training})
    if model in ("site", "pooled"):
        return Job.model_validate(job.model_dump(include=keys | {"seed", "rounds"}))
    if model == "personalised":
        return override_settings(job, {"trains": ["federated", model]})
    return override_settings(job, {"trains": model, "personalisation": {}})


def _limit_test_set(job: Job) -> Job:
    """Test scores do not affect training, so a job that only trains can use a small test set."""
    return override_settings(job, {"data.max_test_minutes": 1})


def _compute_wer(scorer: TrainingSession, weights: FlatWeights) -> float:
    scorer.weights = weights
    counts, _ = scorer.evaluate(lambda _: None)
    return 100 * (counts.substitutions + counts.deletions + counts.insertions) / counts.words
