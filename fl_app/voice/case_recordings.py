"""Measures each recording of a case, and checks it against the limits of the validation."""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from fl_app.audio.decoding import UnreadableAudio, open_recording
from fl_app.common.text_files import escape_surrogates
from fl_app.errors import UserError
from fl_app.models.hub import ModelUnavailable
from fl_app.voice.clips import FeatureClip
from fl_app.voice.features import TooLittleSpeech, VoiceFeatureExtractor
from fl_app.voice.speaker_embedding import find_encoder
from fl_app.voice.speech_extraction import get_duration_s, read_speech, truncate_speech
from fl_app.voice.system import CONDITIONS, VoiceSystem

_MAX_MEASURED_SPEECH_S = 120
_DISTORTION_BY_MEASURE = {"decay": "echo or noise", "crest": "clipping or compression"}
_VALIDATION_ADVICE = "Validate a system on recordings of its kind."

RecordingRole = Literal["known", "questioned"]


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions:
    """The options of `fedasr voice compare`. Channels are counted from 1."""

    condition: str = "recorded"
    allow_trim: bool = False
    embedding: str | None = None
    known_channel: int | None = None
    questioned_channel: int | None = None


class RecordingDetails(BaseModel):
    """The reported measurements of one recording."""

    path: str
    sha256: str | None = None
    channel: int | None = None
    speech_s: float | None = None
    has_more_speech: bool = False  # Measuring stopped before the end of the recording.
    used_s: float | None = None  # The ratio is computed from this much of the speech, from its start.
    bandwidth_hz: int | None = None
    clarity_db: dict[str, float] | None = None


class AnalysisTask(NamedTuple):
    """A recording to analyse. With `skip_unreadable`, a decoding error becomes a rejection reason."""

    path: str
    role: RecordingRole
    skip_unreadable: bool = False


class AnalysedRecording(NamedTuple):
    """A recording's measurements and features. Any of `rejection_reasons` rules out a ratio."""

    details: RecordingDetails
    rejection_reasons: list[str]
    clip: FeatureClip | None = None


class RecordingAnalyser:
    """Extracts a case recording's features as `system` did in its validation."""

    def __init__(self, system: VoiceSystem, options: ComparisonOptions) -> None:
        self._system, self._options = system, options
        self._extractor = _load_extractor(system.extractor, options.embedding)

    def analyse(self, task: AnalysisTask) -> AnalysedRecording:
        """Measure the recording of `task`, and check it against the validated limits."""
        try:
            return self._analyse(task.role, task.path)
        except UnreadableAudio as error:
            if not task.skip_unreadable:
                raise
            details = RecordingDetails(path=escape_surrogates(task.path))
            return AnalysedRecording(details, [escape_surrogates(str(error))])

    def _analyse(self, role: RecordingRole, path: str) -> AnalysedRecording:
        options, subject = self._options, f"The {role} recording"
        channel = options.known_channel if role == "known" else options.questioned_channel
        limits = getattr(self._system.conditions[options.condition], role)
        extracted = read_speech(path, _MAX_MEASURED_SPEECH_S, channel and channel - 1)
        speech_s, max_speech_s = get_duration_s(extracted.speech), limits.speech_s[1]
        with open_recording(path) as file:
            details = RecordingDetails(
                path=escape_surrogates(path),
                sha256=hashlib.file_digest(file, "sha256").hexdigest(),
                channel=channel,
                speech_s=round(speech_s, 2),
                has_more_speech=not extracted.is_whole,
            )
        if extracted.is_mixture:
            reason = f"{subject} has channels that differ, and may hold different voices."
            return AnalysedRecording(details, [f"{reason} Choose one with --{role}-channel."])
        try:
            features = self._extractor(truncate_speech(extracted.speech, max_speech_s), options.condition)
        except TooLittleSpeech as error:
            return AnalysedRecording(details, [f"{subject} has {error}."])
        details.bandwidth_hz, details.clarity_db = features.bandwidth_hz, features.clarity_db
        reasons, (low_hz, high_hz) = [], limits.bandwidth_hz
        if speech_s > max_speech_s and not options.allow_trim:
            reasons.append(
                f"{subject} has more than the validated duration, {max_speech_s:g} s of speech. "
                "Give --trim to use only its start."
            )
        if low_hz <= features.bandwidth_hz <= high_hz:
            reasons += [
                f"{subject} has more {_DISTORTION_BY_MEASURE[name]} than was validated: its {name} is "
                f"{value_db} dB, under {limits.least_clarity_db[name]} dB. {_VALIDATION_ADVICE}"
                for name, value_db in features.clarity_db.items()
                if value_db < limits.least_clarity_db[name]
            ]
        else:
            reasons.append(
                f"{subject} has a bandwidth of {features.bandwidth_hz:,} Hz, outside the validated "
                f"{low_hz:,} to {high_hz:,} Hz. {self._suggest_condition(role, features.bandwidth_hz)}"
            )
        return AnalysedRecording(details, reasons, FeatureClip(features))

    def _suggest_condition(self, role: RecordingRole, bandwidth_hz: int) -> str:
        for name, limits in self._system.conditions.items():
            low_hz, high_hz = getattr(limits, role).bandwidth_hz
            if low_hz <= bandwidth_hz <= high_hz:
                return f"--condition {name} uses the validation on speech {CONDITIONS[name]}."
        return _VALIDATION_ADVICE


def _load_extractor(extractor: VoiceFeatureExtractor, encoder_path: str | None) -> VoiceFeatureExtractor:
    """Return `extractor` with its speaker model verified, at `encoder_path` if that is given."""
    if not (expected := extractor.encoder):
        if encoder_path:
            raise UserError("--embedding: the system was validated without a speaker model. Drop the option.")
        return extractor
    if not encoder_path and not expected.path.exists():
        raise ModelUnavailable(
            f"{expected.path}: expected the system's speaker model, found no such file. "
            "Give its path with --embedding."
        )
    if (actual := find_encoder(encoder_path or str(expected.path))).sha256 != expected.sha256:
        raise UserError(
            f"{actual.path}: expected the speaker model that was validated, with SHA-256 {expected.sha256}; "
            f"found {actual.sha256}. Give that model with --embedding, or validate again."
        )
    return extractor.model_copy(update={"encoder": actual})
