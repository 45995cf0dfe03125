"""The stored form of a validated system: system.json, and its arrays in system.safetensors."""

import hashlib
from dataclasses import fields
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, FiniteFloat

from fl_app.common.json_record import JsonRecord
from fl_app.errors import UserError
from fl_app.voice.features import VoiceFeatureExtractor
from fl_app.voice.scorers import SCORERS, VoiceScorer

FUSED = "fused"
CONDITIONS = {"recorded": "as recorded", "telephone": "through a simulated telephone channel"}
_ARRAYS_FILE = "system.safetensors"

FloatRange = tuple[FiniteFloat, FiniteFloat]
EnsembleMember = tuple[dict[str, VoiceScorer], np.ndarray]  # Each system's scorer, and the fusion weights.


class TrialMetrics(BaseModel):
    """The metrics of a set of trials, with 95% intervals from resampling its speakers."""

    eer: float
    cllr: float
    min_cllr: float
    eer_interval: FloatRange | None = None
    cllr_interval: FloatRange | None = None
    min_cllr_interval: FloatRange | None = None
    speakers: int
    pairs: int
    same_trials: int
    different_trials: int


class LengthPairValidation(BaseModel):
    """The bounds and metrics of the fused system at one pair of clip lengths."""

    known_length_s: int
    questioned_length_s: int
    log10_lr_bounds: FloatRange
    figures: TrialMetrics


class RecordingLimits(BaseModel):
    """The validated ranges for the known or the questioned recording."""

    speech_s: FloatRange
    bandwidth_hz: tuple[int, int]
    least_clarity_db: dict[str, FiniteFloat]


class ValidatedLimits(BaseModel):
    """The recordings and length pairs for which one condition gives a ratio."""

    known: RecordingLimits
    questioned: RecordingLimits
    cells: list[LengthPairValidation]


class VoiceSystem(JsonRecord):
    """The schema of system.json."""

    FILE = "system.json"

    format: Literal[1] = 1
    corpus: str
    groups: dict[str, int]  # The number of speakers in each gender and age group.
    cautions: list[str]
    extractor: VoiceFeatureExtractor
    conditions: dict[str, ValidatedLimits]
    members: int
    arrays_sha256: str

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read system.json in `directory`, or raise `UserError`."""
        if not directory.is_dir() or not (system := cls.read(directory)):
            raise UserError(f"{directory}: expected {cls.FILE}, found none. Run `fedasr voice evaluate`.")
        return system

    def read_members(self, directory: Path, condition: str) -> list[EnsembleMember]:
        """Verify the arrays in `directory`, and return the ensemble for `condition`."""
        content = (path := directory / _ARRAYS_FILE).read_bytes()
        if hashlib.sha256(content).hexdigest() != self.arrays_sha256:
            raise UserError(f"{path}: expected the file that was validated, found another. Copy it again.")
        arrays = safetensors.numpy.load(content)

        def build_member(prefix: str) -> EnsembleMember:
            return {
                name: SCORERS[name](*(arrays[f"{prefix}.{name}.{f.name}"] for f in fields(SCORERS[name])))
                for name in self.extractor.systems
            }, arrays[f"{prefix}.fusion"]

        try:
            return [build_member(f"{condition}.{index}") for index in range(self.members)]
        except KeyError as error:
            raise UserError(f"{directory / self.FILE}: damaged; {path} has no array {error}.") from None


def write_members(directory: Path, members_by_condition: dict[str, list[EnsembleMember]]) -> str:
    """Write system.safetensors in `directory`, and return its SHA-256."""
    arrays = {}
    for condition, members in members_by_condition.items():
        for index, (scorers, fusion_weights) in enumerate(members):
            arrays[f"{condition}.{index}.fusion"] = fusion_weights
            for system, scorer in scorers.items():
                for name, array in vars(scorer).items():
                    arrays[f"{condition}.{index}.{system}.{name}"] = np.ascontiguousarray(array)
    (directory / _ARRAYS_FILE).write_bytes(content := safetensors.numpy.save(arrays))
    return hashlib.sha256(content).hexdigest()
