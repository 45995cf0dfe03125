"""Every message that may leave a node. No field holds text from a corpus."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, TypeAdapter

from fl_app.federation.protocol.error_codes import ErrorCode
from fl_app.federation.protocol.job import DataLimits
from fl_app.scoring.speaker_attributes import Attribute
from fl_app.scoring.suppression import MIN_CELL_SPEAKERS
from fl_app.text.languages import LANGUAGE_CODES

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Signature = Annotated[str, Field(pattern="^[0-9a-f]{512,1024}$")]
Version = Annotated[str, Field(pattern=r"^[0-9]{1,4}(\.[0-9]{1,4}){0,3}$")]
Count = Annotated[int, Field(ge=0, le=10**12)]
ModelName = Literal["initial", "federated", "personalised", "site", "pooled"]
LanguageCode = Annotated[str, Field(pattern=f"^({'|'.join(LANGUAGE_CODES)})$")]
GroupLabel = Annotated[str, Field(min_length=1, max_length=60)]
UnusableReason = Literal[
    "unreadable", "too_short", "too_long", "too_many_letters", "unknown_letters", "empty_text"
]


def round_coarsely(value: float) -> float:
    """Round a loss or a norm to steps of about 2%, so that it does not identify its utterances."""
    return float(f"{2 ** (round(32 * math.log2(value)) / 32):.3g}") if value > 0 else 0.0


class Message(BaseModel):
    """An immutable protocol message. Unknown fields and non-finite numbers are invalid."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SignableMessage(Message):
    """A message that can be signed. `SIGNED_NAME` is part of the signed bytes, so it never changes."""

    SIGNED_NAME: ClassVar[str]


class PayloadMessage(Message):
    """A message with tensor bytes, which are sent separately from its JSON."""

    payload: bytes = Field(default=b"", exclude=True, repr=False)


class SplitStatistics(Message):
    """The size of a training, validation or test split."""

    STORED_DEFAULTS: ClassVar = {"unusable": {}, "speakers": 0}

    utterances: Count
    seconds: Count
    unusable: dict[UnusableReason, Count] = {}
    speakers: Count = 0  # Counts only the speakers that the corpus identifies.


class DatasetSummary(Message):
    """The sizes and fingerprints of the data that a node uses for a job."""

    STORED_DEFAULTS: ClassVar = {
        "test_fingerprint": None,
        "shared_recordings": 0,
        "shared_speakers": 0,
        "limits": None,
        "withheld": 0,
    }

    train: SplitStatistics
    validation: SplitStatistics
    test: SplitStatistics
    fingerprint: Digest
    test_fingerprint: Digest | None = None
    # The overlap between the test split and the other two.
    shared_recordings: Count = 0
    shared_speakers: Count = 0
    limits: DataLimits | None = None  # The job's limits as the node rounded them. None if applied exactly.
    withheld: Count = 0  # Utterances excluded to hide the difference from earlier jobs' splits, rounded up.


class PrepareReply(Message):
    """The node has accepted the job. `start_hash` identifies its initial model."""

    kind: Literal["prepared"] = "prepared"
    version: Version
    normaliser_version: Count
    start_hash: Digest
    final_delimiter: bool
    speech: DatasetSummary | None
    round_estimate_s: NonNegativeFloat


class EvaluationCounts(Message):
    """The errors and losses of the weights `weights_hash` at one node."""

    STORED_DEFAULTS: ClassVar = {"train_loss_sum": 0, "train_labels": 0}

    weights_hash: Digest
    words: Count
    substitutions: Count
    deletions: Count
    insertions: Count
    characters: Count
    character_errors: Count
    empty_share: Annotated[float, Field(ge=0, le=1)]
    validation_loss_sum: float | None  # None if it is not finite.
    validation_labels: Count
    # A corpus too small for a validation split validates each round on its training split.
    train_loss_sum: float | None = 0
    train_labels: Count = 0


class ScoreReply(EvaluationCounts):
    """Evaluation counts, signed as a `Claim`."""

    kind: Literal["scores"] = "scores"
    signature: Signature


class Claim(SignableMessage):
    """The content that a node signs. It is never sent: the verifier rebuilds it."""

    SIGNED_NAME = "Claim"

    job_hash: str
    node: str
    about: Literal["scores", "findings", "ledger"]
    hash: str


class WerDifferenceInterval(Message):
    """The 95% interval of the WER of `model` minus that of `baseline`. Both are weights hashes."""

    model: Digest
    baseline: Digest
    low: float
    high: float
    unit: Literal["speaker", "utterance"]
    units: Count


class SubgroupCounts(Message):
    """The word count of one speaker group, and its error counts by weights hash."""

    attribute: Attribute
    label: GroupLabel  # From a fixed list, or from `accents` in the site's own site.yaml.
    speakers: Annotated[Count, Field(ge=MIN_CELL_SPEAKERS)]
    words: Annotated[Count, Field(ge=1)]
    errors: dict[Digest, Count]


class LanguageCounts(Message):
    """The size of a node's test split in one language, and its error counts by weights hash."""

    language: LanguageCode
    words: Annotated[Count, Field(ge=1)]
    characters: Annotated[Count, Field(ge=1)]
    errors: dict[Digest, Count]
    character_errors: dict[Digest, Count]


class ModelComparison(Message):
    """A node's WER intervals between models, and its counts by speaker group and by language."""

    STORED_DEFAULTS: ClassVar[dict[str, Any]] = {"languages": []}

    differences: tuple[WerDifferenceInterval, ...]
    cells: tuple[SubgroupCounts, ...]
    languages: tuple[LanguageCounts, ...] = ()  # Only in a multilingual job.


class SignedComparison(Message):
    """A model comparison, signed as a `Claim` together with the node's dataset summary."""

    STORED_DEFAULTS: ClassVar = {"kind": "assessed"}

    kind: Literal["assessed"] = "assessed"
    findings: ModelComparison
    signature: Signature


class CountersignReply(Message):
    """The node's signature of the ledger's head."""

    kind: Literal["countersignature"] = "countersignature"
    signature: Signature


class UpdateStatement(SignableMessage):
    """What a site signs about its update. Every other site of the cohort verifies it."""

    SIGNED_NAME = "Statement"

    job_hash: Digest
    round: PositiveInt
    weights_hash: Digest
    round_key: Digest  # The site's X25519 public key for this round.
    seconds: Annotated[Count, Field(ge=1)]
    utterances: Annotated[Count, Field(ge=1)]
    largest_changes: tuple[Annotated[float, Field(ge=0, le=1e30)], ...]  # Bounds on each tensor's magnitude.
    norm: Annotated[float, Field(ge=0, le=1e40)]  # The update's L2 norm, rounded.


class SignedStatement(Message):
    """An update statement with its site's signature."""

    statement: UpdateStatement
    signature: Signature


class TrainingStatistics(Message):
    """The optimizer steps and the rounded loss of one training request."""

    steps: Count
    skipped_steps: Count
    loss: float | None


class TrainReply(Message):
    """The site has trained, and is ready to upload."""

    kind: Literal["ready"] = "ready"
    signed: SignedStatement
    effort: TrainingStatistics
    duration_s: NonNegativeInt
    optimizer_round: NonNegativeInt  # Lower than requested if that checkpoint was lost; 0 if new.


class UploadReply(PayloadMessage):
    """One chunk of the site's encoded update."""

    kind: Literal["update"] = "update"


class UnmaskReply(Message):
    """The seed of the site's self-mask."""

    kind: Literal["mask_seed"] = "mask_seed"
    seed: Digest


class LocalTrainingReply(Message):
    """The node has trained a site-only, personalised or pooled model."""

    kind: Literal["trained_alone"] = "trained_alone"
    weights_hash: Digest
    train: SplitStatistics
    effort: TrainingStatistics
    releasable: bool
    used_fallback_checkpoint: bool = False


class ReleaseReply(PayloadMessage):
    """One chunk of a locally trained model, in fp32."""

    kind: Literal["released"] = "released"


class DoneReply(Message):
    """The request succeeded."""

    kind: Literal["done"] = "done"


class ProgressReply(Message):
    """The request is still running."""

    kind: Literal["working"] = "working"
    progress: Annotated[float, Field(ge=0, le=1)]


class ErrorReply(Message):
    """The request was rejected or failed. The details stay in the node's log."""

    kind: Literal["refusal"] = "refusal"
    code: ErrorCode


Reply = (
    PrepareReply
    | ScoreReply
    | TrainReply
    | UploadReply
    | UnmaskReply
    | LocalTrainingReply
    | ReleaseReply
    | SignedComparison
    | CountersignReply
    | DoneReply
    | ProgressReply
    | ErrorReply
)
REPLY_ADAPTER: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])
