"""The schema of validation.json."""

from typing import Literal

from pydantic import BaseModel

from fl_app.common.json_record import JsonRecord
from fl_app.voice.features import VoiceFeatureExtractor
from fl_app.voice.system import FloatRange, TrialMetrics

MetricsBySystem = dict[str, TrialMetrics]


class FusionGain(BaseModel):
    """The fusion minus the single system with the lowest Cllr, on the same resamples. Below 0 is better."""

    best_part: str
    eer: float
    cllr: float
    eer_interval: FloatRange
    cllr_interval: FloatRange


class LengthMetrics(BaseModel):
    """The metrics for questioned clips of one length."""

    length_s: int
    mean_speech_s: float
    systems: MetricsBySystem


class SpeakerCllr(BaseModel):
    """Each system's Cllr on one speaker's trials. `cllr` is empty if the group has no other speaker."""

    speaker: str
    group: str
    cllr: dict[str, float]


class ThresholdMetrics(BaseModel):
    """The detection metrics if trials at or above `log10_lr` are accepted."""

    log10_lr: float
    precision: float | None
    recall: float
    f1: float
    false_alarms: float
    impostors_passed: float | None


class ConditionResults(BaseModel):
    """All metrics for one condition."""

    systems: MetricsBySystem  # With both sides at full length.
    mean_speech_s: FloatRange  # Known, then questioned.
    fusion_gain: FusionGain
    all_lengths: MetricsBySystem
    by_length: list[LengthMetrics]
    by_part: dict[str, MetricsBySystem]
    by_speaker: list[SpeakerCllr]
    thresholds: dict[str, list[ThresholdMetrics]]


class ExcludedItem(BaseModel):
    """An utterance, a speaker or an impostor that was not used."""

    id: str
    reason: str


class VoiceValidation(JsonRecord):
    """The results of `fedasr voice evaluate`."""

    FILE = "validation.json"

    format: Literal[1] = 1
    corpus: str
    systems: MetricsBySystem  # As recorded, with both sides at full length.
    systems_run: list[str]
    systems_not_run: dict[str, str]
    extractor: VoiceFeatureExtractor
    groups: dict[str, int]
    background_corpora: list[str]
    background_speakers: int
    impostors: int
    cautions: list[str]
    conditions: dict[str, ConditionResults]
    left_out: list[ExcludedItem]
