"""Computes likelihood ratios for questioned recordings against a known one, within the validated limits."""

import operator
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fl_app.common.files import hash_file
from fl_app.common.process_pool import map_in_processes
from fl_app.voice import messages
from fl_app.voice.calibration import build_design_matrix
from fl_app.voice.case_recordings import (
    AnalysedRecording,
    AnalysisTask,
    ComparisonOptions,
    RecordingAnalyser,
    RecordingDetails,
)
from fl_app.voice.clips import FeatureClip
from fl_app.voice.system import EnsembleMember, LengthPairValidation, VoiceSystem


class VoiceComparison(BaseModel):
    """The result for one questioned recording: `log10_lr`, or the `reasons` why there is none."""

    format: Literal[1] = 1
    rank: int | None = None
    log10_lr: float | None = None
    is_at_bound: bool = False
    statement: str = "No likelihood ratio is given."
    reasons: list[str]
    known: RecordingDetails
    questioned: RecordingDetails
    condition: str
    validation: LengthPairValidation | None = None
    systems: list[str]
    system_sha256: str
    corpus: str
    groups: dict[str, int]
    cautions: list[str]


def compare_recordings(
    known: Path, questioned: Path, system_directory: Path, options: ComparisonOptions
) -> list[VoiceComparison]:
    """Compare `known` with the file `questioned`, or each file in that directory, highest ratio first."""
    system = VoiceSystem.load(system_directory)
    comparator, analyser = _Comparator(system, system_directory, options), RecordingAnalyser(system, options)
    paths = [str(questioned)]
    if questioned.is_dir():
        from fl_app.corpus.degradation import list_recordings  # Its import takes longer than a comparison.

        paths = list_recordings(questioned)
    tasks = [AnalysisTask(path, "questioned", skip_unreadable=questioned.is_dir()) for path in paths]
    recordings = map_in_processes(analyser.analyse, [AnalysisTask(str(known), "known"), *tasks])
    results = list(map(partial(comparator.compare, next(recordings)), recordings))
    # Many ratios may be clamped to one bound, so their unbounded values break the ties.
    results.sort(key=lambda pair: (pair[0].log10_lr is None, -(pair[0].log10_lr or 0), -pair[1]))
    for rank, (comparison, _) in enumerate(results, 1):
        comparison.rank = None if comparison.log10_lr is None else rank
        comparison.cautions += [messages.describe_search_size(len(paths))] if len(paths) > 1 else []
    return [comparison for comparison, _ in results]


def compute_unbounded_log10_lr(
    members: list[EnsembleMember], known: FeatureClip, questioned: FeatureClip
) -> float:
    """Return the mean over `members`. Cllr is convex, so this is no worse than their mean Cllr."""
    log10_lrs, durations_s = [], np.array([[known.speech_s], [questioned.speech_s]])
    for scorers, fusion_weights in members:
        scores = [
            scorer.compute_vector(known.get_chunks(name)) @ scorer.compute_vector(questioned.get_chunks(name))
            for name, scorer in scorers.items()
        ]
        log10_lrs.append(build_design_matrix(np.array([scores]), *durations_s) @ fusion_weights)
    return float(np.mean(log10_lrs))


class _Comparator:
    def __init__(self, system: VoiceSystem, directory: Path, options: ComparisonOptions) -> None:
        self._system, self._options = system, options
        self._members = system.read_members(directory, options.condition)
        self._sha256 = hash_file(directory / VoiceSystem.FILE)

    def compare(
        self, known: AnalysedRecording, questioned: AnalysedRecording
    ) -> tuple[VoiceComparison, float]:
        """Return the comparison, and its log10 ratio before clamping."""
        system, condition = self._system, self._options.condition
        result = VoiceComparison(
            reasons=known.rejection_reasons + questioned.rejection_reasons,
            known=known.details.model_copy(),
            questioned=questioned.details,
            condition=condition,
            systems=list(system.extractor.systems),
            system_sha256=self._sha256,
            corpus=system.corpus,
            groups=system.groups,
            cautions=[*messages.list_assumptions(condition), *system.cautions],
        )
        channels = {result.known.channel, result.questioned.channel} - {None}
        if result.known.sha256 == result.questioned.sha256 and len(channels) < 2:
            result.reasons.append("The two files are copies of one recording.")
        if result.reasons or not known.clip or not questioned.clip:
            return result, 0
        if not (pair := self._find_validated_lengths(known.clip, questioned.clip)):
            result.reasons.append(
                f"Too few speakers were validated at these durations: {result.known.speech_s} s of known "
                f"speech with {result.questioned.speech_s} s of questioned speech. Give --trim to use less."
            )
            return result, 0
        clips = known.clip.truncate(pair.known_length_s), questioned.clip.truncate(pair.questioned_length_s)
        result.known.used_s, result.questioned.used_s = (round(clip.speech_s, 2) for clip in clips)
        unbounded, (low, high) = compute_unbounded_log10_lr(self._members, *clips), pair.log10_lr_bounds
        result.validation, result.is_at_bound = pair, not low <= unbounded <= high
        result.log10_lr = round(min(max(unbounded, low), high), 2) + 0.0  # The addition removes a -0.0.
        result.statement = messages.describe_likelihood_ratio(result.log10_lr, result.is_at_bound)
        return result, unbounded

    def _find_validated_lengths(
        self, known: FeatureClip, questioned: FeatureClip
    ) -> LengthPairValidation | None:
        """Return the pair that equals the clips' lengths or, with `allow_trim`, the longest that fits."""
        fits = operator.le if self._options.allow_trim else operator.eq
        pairs = [
            pair
            for pair in self._system.conditions[self._options.condition].cells
            if fits(pair.known_length_s, known.length_s)
            and fits(pair.questioned_length_s, questioned.length_s)
        ]
        return max(pairs, key=lambda pair: pair.known_length_s * pair.questioned_length_s, default=None)
