"""Handles the coordinator's requests at a site, the dummy node or the pooled node.

Every reply that leaves a node is built by a handler in this module and passes through `Node.log_reply`.
"""

import errno
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal

from fl_app.audio.decoding import UnreadableAudio
from fl_app.common.files import try_lock
from fl_app.federation.aggregation.flat_weights import FP32, FlatWeights
from fl_app.federation.aggregation.quantization import Quantizer, get_ring_dtype
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.host.run_store import BUSY_LOCK_NAME, RunStore
from fl_app.federation.protocol import replies, requests
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.job import RUN_MODEL_PREFIX, Job, TrainedModelName
from fl_app.federation.protocol.membership import NodeIdentity
from fl_app.federation.protocol.roles import Role
from fl_app.federation.site.admission import JobRegistry
from fl_app.federation.site.attestation import Attestor
from fl_app.federation.site.audit_log import AuditLog
from fl_app.federation.site.dithering import dither_two_valued_tensors
from fl_app.federation.site.hypothesis_store import StoredHypotheses
from fl_app.federation.site.journal import Journal
from fl_app.federation.site.local_training import train_locally
from fl_app.federation.site.model_comparison import compare_models
from fl_app.federation.site.model_import import ModelImporter, check_weights_hash, receive_chunk
from fl_app.federation.site.model_update import ModelUpdate
from fl_app.federation.site.optimizer_store import OptimizerStore
from fl_app.federation.site.policy import check_job_policy, check_recipe_bounds
from fl_app.federation.site.randomness import TrainingRandomness
from fl_app.text.normalise import NORMALISER_VERSION, SUPPORTED_NORMALISER_VERSIONS
from fl_app.training.examples import AudioChanged

if TYPE_CHECKING:
    from fl_app.federation.site.training_session import ProgressCallback, TrainingSession

_APPROVAL_KEYS = ("require_approval", "approved_jobs", "max_unapproved_jobs", "allow_changed_sums")
_RoundRequest = (
    requests.TrainRequest
    | requests.UploadRequest
    | requests.UnmaskRequest
    | requests.ApplyRequest
    | requests.ScoreRequest
)


class RequestCancelled(Exception):
    """Raised by a progress callback once the coordinator has stopped waiting for the reply."""


class _Unprepared:
    """The initial state, and the state after a preparation that failed while loading."""


@dataclass(frozen=True)
class _AwaitingModel:
    """The job starts from an earlier run's model, which the coordinator must send first."""

    importer: ModelImporter


@dataclass(frozen=True)
class _Prepared:
    """The model is loaded. The pooled node has no `summary`: it loads its dataset when it trains."""

    session: "TrainingSession"
    summary: replies.DatasetSummary | None


@dataclass(frozen=True)
class _HoldingUpdate(_Prepared):
    """A round has been trained. Any request but an upload or an unmasking returns to `_Prepared`."""

    update: ModelUpdate


class Node:
    """One node's part in one run. `read_settings` rereads site.yaml, so a waiting job sees an approval."""

    def __init__(
        self,
        job: Job,
        settings: SiteSettings,
        identity: NodeIdentity,
        submitter: str | None = None,
        read_settings: Callable[[], SiteSettings] | None = None,
    ) -> None:
        self._job, self._settings, self._identity = job, settings, identity
        self._submitter, self._read_settings = submitter, read_settings or (lambda: settings)
        self._registry = JobRegistry(settings.state_dir)
        self._store = RunStore(settings.state_dir, job.run_id)
        self._optimizer_store = OptimizerStore(self._store)
        self._journal = Journal(settings.state_dir, job.run_id)
        self._log = AuditLog(self._store)
        self._attestor = Attestor(job, identity, self._journal, self._store)
        self._busy_lock = try_lock(settings.state_dir / BUSY_LOCK_NAME, shared=True)  # Blocks `site purge`.
        self._baseline_name: Literal["site", "pooled"] = "pooled" if settings.role == "pooled" else "site"
        self._release_cache: FlatWeights | None = None  # Avoids reading the model again for each chunk.
        self._state: _Unprepared | _AwaitingModel | _Prepared = _Unprepared()

    def handle_request(
        self, request: requests.Request, progress: "ProgressCallback" = lambda _: None
    ) -> replies.Reply:
        """Return the reply to `request`. An exception is logged locally, and only its error code is sent."""
        try:
            return self._dispatch(request, progress) or replies.DoneReply()
        except RequestCancelled:
            return replies.ErrorReply(code=ErrorCode.BAD_REQUEST)
        except Exception as error:
            self._log.record_failure(request, error)
            return replies.ErrorReply(code=_get_error_code(error))

    def log_reply(self, reply: replies.Reply) -> replies.Reply:
        """Append `reply` to sent.jsonl and return it. If that fails, only an error reply is returned."""
        try:
            self._log.record_sent(reply)
        except OSError as error:
            if not isinstance(reply, replies.ErrorReply):
                return replies.ErrorReply(code=_get_error_code(error))
        return reply

    @property
    def session(self) -> "TrainingSession":
        return self._get_prepared_state().session

    @property
    def pending_update(self) -> ModelUpdate | None:
        return self._state.update if isinstance(self._state, _HoldingUpdate) else None

    def _get_prepared_state(self) -> _Prepared:
        if not isinstance(self._state, _Prepared):
            raise RequestRejected(ErrorCode.NOT_PREPARED, "Expected a `prepare` request first.")
        return self._state

    def _get_test_summary(self) -> replies.DatasetSummary:
        if (summary := self._get_prepared_state().summary) is None:
            raise RequestRejected(ErrorCode.ROLE, "The pooled node has no test part.")
        return summary

    def _dispatch(self, request: requests.Request, progress: "ProgressCallback") -> replies.Reply | None:
        """Call the handler for `request`. A result of None means that there is nothing to report."""
        keeps_update = isinstance(request, requests.UploadRequest | requests.UnmaskRequest)
        if isinstance(self._state, _HoldingUpdate) and not keeps_update:
            # The update aliases the model's parameter buffers, which any other request may overwrite.
            self._state = _Prepared(self._state.session, self._state.summary)
        if not isinstance(request, _RoundRequest):
            self._optimizer_store.release_memory()
        match request:
            case requests.PrepareRequest():
                return self._prepare(request, progress)
            case requests.ScoreRequest():
                return self._score(request.model, progress)
            case requests.TrainRequest():
                return self._train(request, progress)
            case requests.UploadRequest():
                return self._upload(request)
            case requests.UnmaskRequest():
                return self._unmask(request)
            case requests.LocalTrainingRequest():
                return self._train_baseline(progress)
            case requests.PersonaliseRequest():
                return self._personalise(progress)
            case requests.ReleaseRequest():
                return self._release(request.piece)
            case requests.CompareRequest():
                return self._compare_models()
            case requests.CountersignRequest():
                return self._attestor.countersign(request.report, self.session.initial_model)
            case requests.ImportModelRequest():
                self._import_model(request)
            case requests.ResetRequest():
                self.session.reset_weights()
            case requests.LoadRequest():
                receive_chunk(request, self.session.weights, FP32, self.session.weights.write_chunk)
            case requests.ApplyRequest():
                self._apply_sum(request)
            case requests.StoreModelRequest():
                self._store_model(request.model)
            case requests.FinishRequest():
                self._store.delete_checkpoints()
        return None

    def _prepare(
        self, request: requests.PrepareRequest, progress: "ProgressCallback"
    ) -> replies.PrepareReply:
        uses_exact_limits = self._admit_job()
        if request.normaliser_version not in SUPPORTED_NORMALISER_VERSIONS:
            request = request.model_copy(update={"normaliser_version": NORMALISER_VERSION})
        # Imported here so that a rejection and the first heartbeats do not wait for torch to load.
        from fl_app.federation.site.training_session import TrainingSession

        job, settings, self._state = self._job, self._settings, _Unprepared()
        try:
            session = TrainingSession(
                job, settings, self._log.logger, request, uses_exact_limits=uses_exact_limits
            )
        except RequestRejected as error:
            if error.code == ErrorCode.MODEL_UNAVAILABLE and job.model.startswith(RUN_MODEL_PREFIX):
                self._state = _AwaitingModel(ModelImporter(settings))
            raise
        self._log.record_sources([corpus.path for corpus in settings.all_corpora], session.cache.directory)
        summary = None
        if settings.role != "pooled":  # Its dataset is as large as all the sites', and no round needs it.
            session.load_dataset(progress, self._admit_selection)
            summary = session.dataset.summarise(self._journal.secret)
        self._state = _Prepared(session, summary)

        needs_estimate = settings.sends_updates(job) and not job.round_deadline_s
        return replies.PrepareReply(
            version=version("fedasr"),
            normaliser_version=request.normaliser_version,
            start_hash=session.initial_model.hash,
            final_delimiter=bool(session.initial_model.frozen.alphabet.final_delimiter),
            speech=summary,
            round_estimate_s=round(session.estimate_round_s()) if needs_estimate else 0,
        )

    def _admit_job(self) -> bool:
        """Check the job against site.yaml and the job registry, and return `uses_exact_limits` for it."""
        current_settings = self._read_settings()
        self._settings = self._settings.model_copy(
            update={key: getattr(current_settings, key) for key in _APPROVAL_KEYS}
        )
        check_job_policy(self._job, self._settings)
        record = self._registry.read(self._job.run_id)
        uses_exact_limits = record.uses_exact_limits if record else self._log.has_prepared()
        if not uses_exact_limits:
            check_recipe_bounds(self._job, self._settings)
        self._registry.register(
            self._job, self._settings, self._submitter, uses_exact_limits=uses_exact_limits
        )
        self._registry.admit(self._job, self._settings)
        return uses_exact_limits

    def _admit_selection(self, overlapping_runs: set[str], is_new: bool) -> None:
        self._registry.admit(self._job, self._settings, overlapping_runs, changes_selection=is_new)

    def _import_model(self, request: requests.ImportModelRequest) -> None:
        if not isinstance(self._state, _AwaitingModel):
            raise RequestRejected(ErrorCode.BAD_REQUEST, "This node has not asked for a model.")
        self._state.importer.add_chunk(request)

    def _score(self, model: replies.ModelName | None, progress: "ProgressCallback") -> replies.ScoreReply:
        summary = self._get_test_summary()
        counts, utterances = self.session.evaluate(progress)
        if model:
            fingerprint = str(summary.test_fingerprint)
            StoredHypotheses(
                model=model, weights_hash=counts.weights_hash, test_fingerprint=fingerprint, lines=utterances
            ).save(self._store)
        return self._attestor.sign_scores(summary, counts)

    def _compare_models(self) -> replies.SignedComparison:
        summary, test_keys = self._get_test_summary(), self.session.dataset.test_keys
        comparison = compare_models(self._store, self._settings, str(summary.test_fingerprint), test_keys)
        return self._attestor.sign_comparison(summary, comparison)

    def _check_can_train(self, role: Role, model: TrainedModelName) -> None:
        if self._settings.role != role:
            raise RequestRejected(
                ErrorCode.ROLE, f"A `{model}` model needs the role `{role}`, not `{self._settings.role}`."
            )
        if model not in self._job.trains:
            raise RequestRejected(ErrorCode.BAD_REQUEST, f"The job does not train a `{model}` model.")

    def _train(self, request: requests.TrainRequest, progress: "ProgressCallback") -> replies.TrainReply:
        self._check_can_train("site", "federated")
        job, journal, start_time = self._job, self._journal, time.monotonic()
        if request.position > job.rounds or request.round > job.max_round_number:
            raise RequestRejected(ErrorCode.MAX_ROUNDS, f"Round {request.round} is past the job's end.")
        if journal.has_unmasked(request.round):
            raise RequestRejected(ErrorCode.ALREADY_UNLOCKED, f"Round {request.round} is already unmasked.")
        state, session = self._get_prepared_state(), self.session
        check_weights_hash(session.weights, request.weights_hash)
        self._registry.admit(job, self._settings, contributes=True)
        # A retry with the same seed would produce the same update, which would then be unmasked twice.
        is_retry = journal.is_retry(request)
        seed = journal.derive_seed(job.hash, f"retry {request.round}" if is_retry else "federated")

        optimizer_round, optimizer_state = self._optimizer_store.take_state(request.optimizer_round)
        randomness = TrainingRandomness(seed, resamples=True)
        tensors, optimizer_state, statistics = session.train_round(
            session.weights.tensors, optimizer_state, request.position, randomness, progress
        )
        if statistics.skipped_steps == statistics.steps:
            raise RequestRejected(ErrorCode.NON_FINITE, "No step of the round had a finite loss.")
        self._optimizer_store.save_state(request.round, optimizer_state)
        for name, tensor in tensors.items():
            tensor -= session.weights.tensors[name]
        if job.is_masked and not (self._settings.allow_unmasked_updates or session.uses_exact_limits):
            dither_two_valued_tensors(tensors, seed, request.position)
        delta, train_statistics = FlatWeights(tensors), session.dataset.train_statistics
        update = ModelUpdate(
            job, self._identity, journal, request, train_statistics, delta, seed, repeatable=not is_retry
        )
        self._state = _HoldingUpdate(session, state.summary, update)
        return replies.TrainReply(
            signed=update.signed_statement,
            effort=statistics,
            duration_s=round(time.monotonic() - start_time),
            optimizer_round=optimizer_round,
        )

    def _upload(self, request: requests.UploadRequest) -> replies.UploadReply:
        if not (update := self.pending_update):
            raise RequestRejected(ErrorCode.BAD_REQUEST, "Expected a `train` request before an upload.")
        cohort = update.verify_cohort(request, self._settings)
        self._registry.admit(self._job, self._settings, cohort=cohort)
        return replies.UploadReply(payload=update.encode_chunk(cohort, request.piece))

    def _unmask(self, request: requests.UnmaskRequest) -> replies.UnmaskReply:
        """Reply from the journal alone, so that the request can be repeated after a restart."""
        if (update := self.pending_update) and not self._journal.has_unmasked(request.round):
            update.record_unmasking(request)
        return replies.UnmaskReply(seed=self._journal.get_mask_seed(request))

    def _apply_sum(self, request: requests.ApplyRequest) -> None:
        weights = self.session.weights
        if len(request.steps) != len(weights.tensors):
            raise RequestRejected(
                ErrorCode.BAD_REQUEST, f"Expected {len(weights.tensors)} scales, found {len(request.steps)}."
            )
        dtype = get_ring_dtype(request.sites) if self._job.is_masked else FP32
        receive_chunk(request, weights, dtype, partial(Quantizer(dtype, request.steps).apply_sum, weights))

    def _store_model(self, model: TrainedModelName) -> None:
        self._store.save_model(model, self.session.initial_model.frozen, self.session.weights)

    def _train_baseline(self, progress: "ProgressCallback") -> replies.LocalTrainingReply:
        self._check_can_train(self._baseline_name, self._baseline_name)
        if self._settings.role == "pooled":
            self.session.load_dataset(lambda _: progress(0), self._admit_selection)
        self.session.reset_weights()
        return self._train_locally(self._baseline_name, progress)

    def _personalise(self, progress: "ProgressCallback") -> replies.LocalTrainingReply:
        self._check_can_train("site", "personalised")
        if not (weights := self._store.load_model_weights("federated")):
            raise RequestRejected(ErrorCode.BAD_REQUEST, "The federated model has not been stored here.")
        self.session.weights = weights
        return self._train_locally("personalised", progress)

    def _train_locally(
        self, model: TrainedModelName, progress: "ProgressCallback"
    ) -> replies.LocalTrainingReply:
        session, is_baseline = self.session, model != "personalised"
        # With the fingerprint in its name, a checkpoint is resumed only while the dataset is unchanged.
        fingerprint = session.dataset.summarise(self._journal.secret).fingerprint
        prefix = f"{'baseline' if is_baseline else model}-{fingerprint[:16]}"
        job = self._job if is_baseline else self._job.personalisation_job
        releasable = is_baseline and self._settings.allow_model_release
        self._registry.admit(self._job, self._settings, contributes=releasable)
        randomness = TrainingRandomness(self._journal.derive_seed(self._job.hash, model), releasable)
        statistics, used_fallback = train_locally(job, session, self._store, prefix, randomness, progress)
        self._store_model(model)
        return replies.LocalTrainingReply(
            weights_hash=session.weights.hash,
            train=session.dataset.train_statistics,
            effort=statistics,
            releasable=releasable,
            used_fallback_checkpoint=used_fallback,
        )

    def _release(self, chunk_index: int) -> replies.ReleaseReply:
        if not self._settings.allow_model_release:
            raise RequestRejected(ErrorCode.MODEL_RELEASE, "`allow_model_release` is false.")
        self._registry.admit(self._job, self._settings, contributes=True)
        weights = (chunk_index and self._release_cache) or self._store.load_model_weights(self._baseline_name)
        if weights is None:
            raise RequestRejected(ErrorCode.BAD_REQUEST, "No baseline has been trained here.")
        chunk = weights.get_chunk(FP32, chunk_index)
        self._release_cache = weights if chunk.stop < weights.size else None
        return replies.ReleaseReply(payload=weights.read_chunk(chunk))


def _get_error_code(error: Exception) -> ErrorCode:
    if isinstance(error, RequestRejected):
        return error.code
    if isinstance(error, UnreadableAudio):
        return ErrorCode.CORPUS_CHANGED if isinstance(error, AudioChanged) else ErrorCode.CORPUS_UNREADABLE
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return ErrorCode.OUT_OF_MEMORY
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return ErrorCode.DISK_FULL
    return ErrorCode.INTERNAL
