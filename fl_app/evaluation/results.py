"""The content of evaluation.json. Rates are fractions, and a negative difference favours `model`."""

from typing import Literal

from pydantic import BaseModel

from fl_app.common.json_record import JsonRecord
from fl_app.scoring.verdict import Verdict
from fl_app.text.normalise import NORMALISER_VERSION

Condition = Literal["clean", "noisy"]


class EvaluatedModel(BaseModel):
    """A recogniser, with or without its language model."""

    name: str
    hash: str
    lm_hash: str | None


class EvaluatedCorpus(BaseModel):
    """The language and size of a test set."""

    name: str
    language: str
    utterances: int
    speakers: int
    unusable: int  # Unreadable utterances, which are scored as deletions.


class EvaluationScope(BaseModel):
    """A corpus, a speaker group within it, or a language. With none of them, all corpora."""

    condition: Condition
    corpus: str | None = None
    group: str | None = None
    language: str | None = None

    @property
    def label(self) -> str:
        return self.corpus or self.language or "all corpora"


class ErrorRates(EvaluationScope):
    """The word and character errors of one model in one scope."""

    model: str
    wer: float | None
    cer: float | None
    words: int
    substitutions: int
    deletions: int
    insertions: int
    characters: int
    character_errors: int


class WerDifference(EvaluationScope):
    """The WER of `model` minus that of `baseline`, with a paired interval from resampling `units` items."""

    model: str
    baseline: str
    difference: float
    verdict: Verdict
    interval: tuple[float, float] | None = None
    unit: Literal["speaker", "utterance"] | None = None
    units: int = 0


class MannWhitneyResult(BaseModel):
    """A two-sided Mann-Whitney test on two models' WERs by corpus."""

    condition: Condition
    model: str
    baseline: str
    corpora: int
    u: float
    p: float


class Evaluation(JsonRecord):
    """The results of `fedasr evaluate`."""

    FILE = "evaluation.json"

    format: Literal[1] = 1
    normaliser: int = NORMALISER_VERSION
    margin: float
    noise: str | None
    models: list[EvaluatedModel]
    corpora: list[EvaluatedCorpus]
    scores: list[ErrorRates] = []
    differences: list[WerDifference] = []
    mann_whitney: list[MannWhitneyResult] = []
