"""Recomputes a node's signed score from its audio, for an auditor."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_app.errors import UserError
from fl_app.federation.host.config import SiteSettings
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.error_codes import RequestRejected
from fl_app.federation.protocol.replies import EvaluationCounts, ModelName
from fl_app.federation.protocol.requests import PrepareRequest
from fl_app.federation.protocol.run_record import Report
from fl_app.federation.site.admission import JobRegistry
from fl_app.federation.site.hypothesis_store import ScoredUtterance
from fl_app.federation.site.journal import Journal
from fl_app.federation.site.training_session import ProgressCallback, TrainingSession
from fl_app.lm.beam_search import BeamSearch
from fl_app.models.alphabet import Alphabet
from fl_app.scoring.error_counts import ErrorCounts, count_errors

COUNT_FIELDS = ("words", "substitutions", "deletions", "insertions", "characters", "character_errors")


class RescoreResult(NamedTuple):
    """The recomputed counts. `lm_counts`, with a language model, are neither sent nor stored."""

    test_fingerprint: str | None
    counts: EvaluationCounts
    lm_counts: ErrorCounts | None
    utterances: list[ScoredUtterance]


def rescore_model(
    report: Report,
    settings: SiteSettings,
    model: ModelName,
    progress: ProgressCallback,
    make_search: Callable[[Alphabet], BeamSearch] | None = None,
) -> RescoreResult:
    """Evaluate `model` of the run in `report`, using no cached feature and no stored hypothesis."""
    run = RunStore(settings.state_dir, report.job.run_id)
    weights = None if model == "initial" else run.load_model_weights(model)
    if model != "initial" and not weights:
        raise UserError(f"This node does not hold the {model} model of {run.run_id}, so cannot rescore it.")
    request = PrepareRequest.from_report(report)
    record = JobRegistry(settings.state_dir).read(run.run_id)
    is_exact, logger = not record or record.uses_exact_limits, logging.Logger("unused", logging.ERROR)
    with tempfile.TemporaryDirectory() as empty_directory:
        settings = settings.model_copy(update={"cache_dir": Path(empty_directory), "cache_gb": 0})
        try:
            session = TrainingSession(report.job, settings, logger, request, uses_exact_limits=is_exact)
            search = make_search(session.initial_model.frozen.alphabet) if make_search else None
            session.load_test_dataset()
        except RequestRejected as error:
            raise UserError(error.local_detail) from error
        session.weights = weights or session.weights
        lm_hypotheses: list[str] = []

        def decode_with_lm(log_probs_TV: np.ndarray) -> None:
            if search:
                lm_hypotheses.append(" ".join(word for word, _, _ in search(log_probs_TV)))

        counts, utterances = session.evaluate(progress, decode_with_lm)
    lm_hypotheses = session.normalise_hypotheses(lm_hypotheses) if search else []
    lm_hypotheses += [""] * len(session.dataset.unscorable_rows)
    lm_counts = count_errors([utterance.said for utterance in utterances], lm_hypotheses) if search else None
    summary = session.dataset.summarise(Journal(settings.state_dir, run.run_id).secret)
    return RescoreResult(summary.test_fingerprint, counts, lm_counts, utterances)
