"""Computes a validation's results, and the limits of the saved system, from cross-validated trials."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from fl_app.audio.decoding import SAMPLE_RATE_HZ
from fl_app.voice.acoustics import TELEPHONE_BAND_HZ
from fl_app.voice.clips import CLIP_LENGTHS_S
from fl_app.voice.cross_validation import CrossValidationResult
from fl_app.voice.features import VoiceFeatures
from fl_app.voice.metrics import RankedTrials, compute_lr_bounds, generate_bootstrap_weights
from fl_app.voice.results import (
    ConditionResults,
    FusionGain,
    LengthMetrics,
    MetricsBySystem,
    SpeakerCllr,
    ThresholdMetrics,
)
from fl_app.voice.speakers import ValidationSpeaker
from fl_app.voice.speech_extraction import MIN_SPEECH_S
from fl_app.voice.system import (
    FUSED,
    FloatRange,
    LengthPairValidation,
    RecordingLimits,
    TrialMetrics,
    ValidatedLimits,
)
from fl_app.voice.trials import Trials

MIN_SPEAKERS = 9
THRESHOLDS = np.arange(-2, 4.5, 0.5)
_RANGE_MARGIN = 0.15


def compute_results(scored: CrossValidationResult, speakers: Sequence[ValidationSpeaker]) -> ConditionResults:
    """Return the metrics of `scored` overall, and by length, corpus split, speaker and threshold."""
    trials, names = scored.trials, list(scored.log10_lrs)
    is_full, splits = trials.is_full_length, np.array([speaker.split for speaker in speakers])
    systems = _compute_metrics(scored, is_full, names, bootstrap_names=names)
    length_masks = {s: trials.has_full_known_side & (trials.questioned_length_s == s) for s in CLIP_LENGTHS_S}
    split_masks = {
        str(split): is_full & (splits[trials.known] == split) & (splits[trials.questioned] == split)
        for split in np.unique(splits)
        if split and (splits != split).any()
    }
    return ConditionResults(
        systems=systems,
        mean_speech_s=(trials.known_s[is_full].mean(), trials.questioned_s[is_full].mean()),
        fusion_gain=_compute_fusion_gain(scored, is_full, systems),
        all_lengths=_compute_metrics(scored, trials.has_full_known_side, names),
        by_length=[
            LengthMetrics(
                length_s=length_s,
                mean_speech_s=trials.questioned_s[mask].mean(),
                systems=_compute_metrics(scored, mask, names),
            )
            for length_s, mask in length_masks.items()
            if _has_enough_speakers(trials[mask])
        ],
        by_part={
            split: _compute_metrics(scored, mask, names)
            for split, mask in split_masks.items()
            if _has_enough_speakers(trials[mask])
        },
        by_speaker=_compute_speaker_cllrs(scored, speakers),
        thresholds={
            name: sweep_thresholds(values[is_full], trials.is_same[is_full], values[trials.is_impostor])
            for name, values in scored.log10_lrs.items()
        },
    )


def compute_validated_limits(
    scored: CrossValidationResult, speakers: Sequence[ValidationSpeaker], condition: str
) -> ValidatedLimits:
    """Return the limits for `condition`. A pair of lengths is included only if enough speakers have it."""
    trials, length_pairs = scored.trials, []
    is_covered = np.zeros(len(trials.known), bool)
    for known_s, questioned_s in product(CLIP_LENGTHS_S, repeat=2):
        mask = (trials.known_length_s == known_s) & (trials.questioned_length_s == questioned_s)
        mask &= ~trials.is_impostor
        if _has_enough_speakers(subset := trials[mask]):
            is_covered |= mask
            log10_lrs = scored.log10_lrs[FUSED][mask]
            bounds = compute_lr_bounds(log10_lrs, subset.is_same, subset.speaker_count, subset.pair_count)
            length_pairs.append(
                LengthPairValidation(
                    known_length_s=known_s,
                    questioned_length_s=questioned_s,
                    log10_lr_bounds=bounds,
                    figures=_compute_metrics(scored, mask, [FUSED])[FUSED],
                )
            )
    known, questioned = (
        _compute_limits(speech_s[is_covered], [speaker.sides[side][condition] for speaker in speakers])
        for side, speech_s in enumerate((trials.known_s, trials.questioned_s))
    )
    if condition == "telephone":  # Nothing above the band is used, so a call needs no more bandwidth.
        low_hz, high_hz = questioned.bandwidth_hz
        questioned.bandwidth_hz = min(low_hz, TELEPHONE_BAND_HZ[1]), high_hz
    return ValidatedLimits(known=known, questioned=questioned, cells=length_pairs)


def sweep_thresholds(
    log10_lrs: np.ndarray, is_same: np.ndarray, impostors: np.ndarray
) -> list[ThresholdMetrics]:
    """Return the metrics at each of `THRESHOLDS`. `impostors` has the impostor trials' log10 ratios."""
    rows = []
    for threshold in THRESHOLDS:
        is_accepted = log10_lrs >= threshold
        hit_count = is_accepted[is_same].sum()
        rows.append(
            ThresholdMetrics(
                log10_lr=threshold,
                precision=hit_count / is_accepted.sum() if is_accepted.any() else None,
                recall=hit_count / is_same.sum(),
                f1=2 * hit_count / (is_accepted.sum() + is_same.sum()),
                false_alarms=is_accepted[~is_same].mean(),
                impostors_passed=(impostors >= threshold).mean() if len(impostors) else None,
            )
        )
    return rows


def _has_enough_speakers(trials: Trials) -> bool:
    return trials.speaker_count >= MIN_SPEAKERS and trials.pair_count > 0


def _compute_limits(speech_s: np.ndarray, recordings: list[VoiceFeatures]) -> RecordingLimits:
    low_hz, high_hz = _compute_typical_range([features.bandwidth_hz for features in recordings])
    return RecordingLimits(
        speech_s=(MIN_SPEECH_S, math.ceil(round(speech_s.max(), 6))),
        bandwidth_hz=(round(low_hz), min(round(high_hz), SAMPLE_RATE_HZ // 2)),
        least_clarity_db={
            name: round(_compute_typical_range([features.clarity_db[name] for features in recordings])[0], 1)
            for name in recordings[0].clarity_db
        },
    )


def _compute_typical_range(values: Sequence[float]) -> np.ndarray:
    """Use deciles, so that one outlying recording does not widen the validated range."""
    return np.quantile(values, (0.1, 0.9)) * (1 - _RANGE_MARGIN, 1 + _RANGE_MARGIN)


def _bootstrap_metrics(trials: Trials, ranked: RankedTrials) -> np.ndarray:
    weightings = generate_bootstrap_weights(trials.known, trials.questioned)
    return np.array(list(map(ranked.compute_metrics, weightings)))


def _compute_intervals(draws: np.ndarray) -> list[FloatRange]:
    return [(low, high) for low, high in np.quantile(draws, (0.025, 0.975), axis=0).T]


def _compute_metrics(
    scored: CrossValidationResult,
    mask: np.ndarray,
    names: Iterable[str],
    bootstrap_names: Sequence[str] = (FUSED,),
) -> MetricsBySystem:
    trials, metrics = scored.trials[mask], {}
    for name in names:
        ranked = RankedTrials(scored.log10_lrs[name][mask], trials.is_same)
        values: dict[str, Any] = dict(zip(("eer", "cllr", "min_cllr"), ranked.compute_metrics(), strict=True))
        if name in bootstrap_names:
            intervals = _compute_intervals(_bootstrap_metrics(trials, ranked))
            values |= {f"{key}_interval": interval for key, interval in zip(values, intervals, strict=True)}
            if not values["eer"]:  # The bootstrap interval would have no width, so use the rule of three.
                values["eer_interval"] = (0, min(3 / trials.speaker_count, 0.5))
        metrics[name] = TrialMetrics(
            **values,
            speakers=trials.speaker_count,
            pairs=trials.pair_count,
            same_trials=trials.is_same.sum(),
            different_trials=(~trials.is_same).sum(),
        )
    return metrics


def _compute_fusion_gain(
    scored: CrossValidationResult, mask: np.ndarray, systems: MetricsBySystem
) -> FusionGain:
    trials, best_name = scored.trials[mask], min(scored.members[0][0], key=lambda name: systems[name].cllr)
    fused_draws, best_draws = (
        _bootstrap_metrics(trials, RankedTrials(scored.log10_lrs[name][mask], trials.is_same))
        for name in (FUSED, best_name)
    )
    eer_interval, cllr_interval, _ = _compute_intervals(fused_draws - best_draws)
    return FusionGain(
        best_part=best_name,
        eer=systems[FUSED].eer - systems[best_name].eer,
        cllr=systems[FUSED].cllr - systems[best_name].cllr,
        eer_interval=eer_interval,
        cllr_interval=cllr_interval,
    )


def _compute_speaker_cllrs(
    scored: CrossValidationResult, speakers: Sequence[ValidationSpeaker]
) -> list[SpeakerCllr]:
    """Use the trials with the speaker on either side, at every questioned length. Sort worst first."""
    indices = np.flatnonzero(scored.trials.has_full_known_side)
    trials, rows = scored.trials[indices], []
    for index, speaker in enumerate(speakers):
        selection = np.flatnonzero((trials.known == index) | (trials.questioned == index))
        is_same = trials[selection].is_same
        cllr = {
            name: RankedTrials(values[indices[selection]], is_same).compute_metrics()[1]
            for name, values in scored.log10_lrs.items()
            if not is_same.all()
        }
        rows.append(SpeakerCllr(speaker=speaker.label, group=speaker.group, cllr=cllr))
    return sorted(rows, key=lambda row: -row.cllr.get(FUSED, -1))
