"""A node's model and dataset for one job. Importing this module loads torch."""

import logging
from collections.abc import Callable, Iterable
from functools import partial

import torch

from fl_app.federation.host.config import SiteSettings
from fl_app.federation.host.run_store import SCRATCH_DIRECTORY_NAME
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.replies import EvaluationCounts, round_coarsely
from fl_app.federation.protocol.requests import PrepareRequest
from fl_app.federation.site.corpus_rows import CorpusRows
from fl_app.federation.site.dataset import DatasetLoader, NodeDataset
from fl_app.federation.site.distributed import DistributedTrainer, RoundResult, RoundTask
from fl_app.federation.site.evaluator import evaluate_model
from fl_app.federation.site.hypothesis_store import ScoredUtterance
from fl_app.federation.site.journal import Journal
from fl_app.federation.site.language_selection import LanguageSelector
from fl_app.federation.site.model_runtime import ModelRuntime, create_worker_trainer
from fl_app.federation.site.randomness import TrainingRandomness
from fl_app.federation.site.selection import SelectionHistory
from fl_app.federation.site.selection_rules import ExactSelectionRules, SelectionRules
from fl_app.models.checkpoint import Tensors
from fl_app.models.device import GpuUnusable, check_gpus
from fl_app.models.subword_alphabet import SubwordAlphabet
from fl_app.text.languages import get_normaliser_language
from fl_app.text.normalise import normalise
from fl_app.training.inference import LogProbsCallback
from fl_app.training.schedule import plan_round

ProgressCallback = Callable[[float], None]  # Receives the fraction of the work that is done.

_NEW_RUN = PrepareRequest()


class TrainingSession(ModelRuntime):
    """Loads, trains on and evaluates on a node's dataset. `uses_exact_limits` marks a fedasr 0.1 run."""

    def __init__(
        self,
        job: Job,
        settings: SiteSettings,
        logger: logging.Logger,
        preparation: PrepareRequest = _NEW_RUN,
        *,
        uses_exact_limits: bool = False,
    ) -> None:
        job = job.with_alphabet_version(preparation.alphabet_version)
        self._job, self._settings, self._logger = job, settings, logger
        self._revision, self._alphabet_version = preparation.model_revision, preparation.alphabet_version
        self.uses_exact_limits = uses_exact_limits
        self._rules_class = ExactSelectionRules if uses_exact_limits else SelectionRules
        self._normaliser_version = preparation.normaliser_version
        selection = SelectionHistory(settings.state_dir, job.run_id).current
        predates_languages = not job.is_multilingual and (uses_exact_limits or selection.languages is None)
        self._selector = LanguageSelector(
            job, settings, logger, predates_languages, self._rules_class.EXTENDS_TEST
        )
        self._rows = (
            [] if settings.role == "pooled" and "pooled" not in job.trains else self._selector.read_sites()
        )
        try:
            if settings.processes > 1:  # Loading the model checks the first GPU.
                check_gpus(settings.processes)
            super().__init__(job, settings, self._revision)
        except GpuUnusable as error:
            raise RequestRejected(ErrorCode.DEVICE_UNUSABLE, str(error)) from error
        self._check_subword_head()
        self.dataset = NodeDataset()

    def _check_subword_head(self) -> None:
        """A row's update shows whether its subword occurs in the transcripts, and a sum barely hides that."""
        frozen = self.initial_model.frozen
        if (
            isinstance(frozen.alphabet, SubwordAlphabet)
            and frozen.family.head_weight_name in self.weights.tensors
            and self._settings.sends_updates(self._job)
            and not self._settings.allow_subword_head
        ):
            message = "The job trains the output layer of a subword model, but `allow_subword_head` is false."
            raise RequestRejected(ErrorCode.SUBWORD_HEAD, message)

    def normalise(self, text: str, language: str) -> str:
        """Normalise `text` in `language`, with the run's version of the normaliser."""
        return normalise(text, get_normaliser_language(language), self._normaliser_version)

    def reset_weights(self) -> None:
        """Set `weights` to those of the initial model."""
        if self.weights.hash != self.initial_model.weights_hash:
            self.weights = self.initial_model.load_weights()

    def load_dataset(
        self, progress: ProgressCallback, admit: Callable[[set[str], bool], None] = lambda *_: None
    ) -> None:
        """Select the run's utterances, cache their features and record the selection.

        Before the selection is recorded, `admit` receives the ids of the other runs that used any of the
        utterances, and whether the selection has a set that none of them had. It raises to reject the job.
        """
        # Rows take more memory than the examples made from them, so they are dropped and reread if needed.
        rows, self._rows = self._rows or self._selector.read_sites(), []
        history = self._load_rows(rows, progress)
        self._check_min_utterances(sum(len(train_rows) for train_rows, _ in rows))
        overlapping_runs = history.find_overlapping_runs()
        admit(overlapping_runs, bool(overlapping_runs) and history.has_new_set())
        history.save()

    def load_test_dataset(self) -> None:
        """Load only the test part, without recording the selection."""
        self._load_rows(
            [([], test_rows) for _, test_rows in self._rows or self._selector.read_sites()], lambda _: None
        )

    def _load_rows(
        self, rows: list[tuple[CorpusRows, CorpusRows]], progress: ProgressCallback
    ) -> SelectionHistory:
        """Set `dataset`, and return the history with the run's unsaved selection."""
        settings, job = self._settings, self._job
        history = SelectionHistory(settings.state_dir, job.run_id)
        if not self._selector.ignores_declarations:
            parts = (part for site in rows for part in site)
            history.current.languages = sorted({row.language for part in parts for _, row in part})
        secret = Journal(settings.state_dir, job.run_id).secret
        rules = self._rules_class(secret, settings.min_utterances, history, self._logger)
        loader = DatasetLoader(job.data, rules, self.normalise, self.model.alphabet, self.cache, progress)
        self.dataset = loader.load(rows)
        return history

    def _check_min_utterances(self, train_row_count: int) -> None:
        """Reject a job whose scores or updates would come from so few utterances that they describe them."""
        settings, job, dataset = self._settings, self._job, self.dataset
        if settings.role != "dummy" and dataset.excluded_counts.total() >= train_row_count:
            raise RequestRejected(
                ErrorCode.NO_TRAINING_SPEECH,
                f"None of the {train_row_count} training rows is usable: {dict(dataset.excluded_counts)}. "
                "`fedasr corpus check` lists them.",
            )
        for size in dataset.test_sizes + ([] if settings.role == "dummy" else dataset.train_sizes):
            size.check_minimum()
        if not settings.sends_weights(job):
            return
        epochs = job.training.epochs * (1 if settings.sends_updates(job) else job.rounds)
        drawn_count = min(size.used_count for size in dataset.train_sizes) * min(epochs, 1)
        if drawn_count < settings.min_round_utterances:
            raise RequestRejected(
                ErrorCode.MIN_ROUND_UTTERANCES,
                f"An update would come from {drawn_count:g} utterances, but `min_round_utterances` is "
                f"{settings.min_round_utterances}. Add training data or raise `training.epochs`.",
            )

    def normalise_hypotheses(self, texts: Iterable[str]) -> list[str]:
        """Normalise one text for each example of `dataset.test`, in the language of that example."""
        pairs = zip(texts, self.dataset.test_rows, strict=True)
        return [self.normalise(text, row.language) for text, row in pairs]

    def estimate_round_s(self) -> float:
        """Return the estimated duration of one round, in seconds."""
        return self.create_trainer(self.dataset.train, self._job).estimate_round_s()

    def train_round(
        self,
        weights: Tensors,
        optimizer_state: Tensors,
        schedule_index: int,
        randomness: TrainingRandomness,
        progress: ProgressCallback,
        job: Job | None = None,
    ) -> RoundResult:
        """Train one round from `weights`, and empty `optimizer_state`.

        The returned weights alias the model's buffers until its next use. `job` may replace the session's
        schedule, but not its model.
        """
        settings, job, task = self._settings, job or self._job, RoundTask(schedule_index, randomness.seed)
        steps = plan_round(job.training, len(self.dataset.train), schedule_index, job.rounds, randomness.seed)
        used_indices = {int(index) for step in steps for index in step.indices}
        examples = randomness.draw_examples(
            self.dataset.train, schedule_index, used_indices, settings.min_round_utterances
        )
        if settings.processes == 1:
            result = task.run_round(self.create_trainer(examples, job), weights, optimizer_state, progress)
        else:
            torch.cuda.empty_cache()  # The first worker shares this process's GPU.
            model_identity = (self.initial_model.hash, self._revision, self.model.alphabet.final_delimiter)
            create_trainer = partial(
                create_worker_trainer,
                job.with_alphabet_version(self._alphabet_version),
                settings,
                *model_identity,
                examples,
            )
            scratch_directory = settings.state_dir / SCRATCH_DIRECTORY_NAME
            trainer = DistributedTrainer(settings.processes, scratch_directory, create_trainer)
            result = trainer.run_round(task, weights, optimizer_state, progress)
        weights, optimizer_state, statistics = result

        # The loss omits skipped steps, so assume that each of them removed a full batch of utterances.
        distinct_count = len({examples[index].clip.audio_hash for index in used_indices})
        distinct_count -= statistics.skipped_steps * job.training.batch_utterances
        is_reportable = distinct_count >= settings.min_utterances
        loss = round_coarsely(statistics.loss) if statistics.loss is not None and is_reportable else None
        return weights, optimizer_state, statistics.model_copy(update={"loss": loss})

    def evaluate(
        self, progress: ProgressCallback, on_log_probs: LogProbsCallback | None = None
    ) -> tuple[EvaluationCounts, list[ScoredUtterance]]:
        """Evaluate `weights`. The counts may be sent; the scored utterances never leave the node."""
        return evaluate_model(self, self.dataset, self._job.data, self.normalise, progress, on_log_probs)
