"""Every message that the coordinator sends to a node."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter

from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.membership import SignedMembershipList
from fl_app.federation.protocol.replies import Digest, Message, ModelName, PayloadMessage, SignedStatement
from fl_app.federation.protocol.run_record import Report
from fl_app.text.character_sets import ALPHABET_VERSION
from fl_app.text.normalise import NORMALISER_VERSION

Revision = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]


class PrepareRequest(Message):
    """Check the job against the node's policy, build the initial model, and cache the corpus's features."""

    kind: Literal["prepare"] = "prepare"
    normaliser_version: PositiveInt = NORMALISER_VERSION  # Fixed for the lifetime of a run.
    alphabet_version: PositiveInt = ALPHABET_VERSION  # Likewise.
    model_revision: Revision | None = None

    @classmethod
    def from_report(cls, report: Report) -> Self:
        """Return the request with the versions and the revision that the run of `report` began with."""
        return cls(
            normaliser_version=report.normaliser_version,
            alphabet_version=report.alphabet_version,
            model_revision=report.model_revision,
        )


class ImportModelRequest(PayloadMessage):
    """Store chunk `piece` of the model that the run of `job` produced, from which the current job starts."""

    kind: Literal["import_model"] = "import_model"
    job: Job
    alphabet_version: PositiveInt = ALPHABET_VERSION
    model_revision: Revision | None
    final_delimiter: bool | None
    piece: NonNegativeInt
    weights_hash: Digest


class ResetRequest(Message):
    """Restore the initial weights."""

    kind: Literal["reset"] = "reset"


class LoadRequest(PayloadMessage):
    """Load chunk `piece` of fp32 weights. After the last chunk they must have `weights_hash`."""

    kind: Literal["load"] = "load"
    piece: NonNegativeInt
    weights_hash: Digest


class ScoreRequest(Message):
    """Score the current weights on the node's test and validation splits."""

    kind: Literal["score"] = "score"
    model: ModelName | None = None  # Set for a finished model, whose hypotheses the node stores locally.


class TrainRequest(Message):
    """Train one round from the weights `weights_hash`, and sign a statement about the update."""

    kind: Literal["train"] = "train"
    round: PositiveInt  # Never reused once unmasking has been requested.
    position: PositiveInt  # The 1-based schedule index. Aborted and rolled-back rounds do not count.
    weights_hash: Digest
    optimizer_round: NonNegativeInt  # The last committed round in which this site trained.


class UploadRequest(Message):
    """Send chunk `piece` of the update, encoded for the cohort `roster` of the membership list `roll`."""

    kind: Literal["upload"] = "upload"
    roll: SignedMembershipList
    roster: dict[str, SignedStatement]
    piece: NonNegativeInt


class UnmaskRequest(Message):
    """Reveal the self-mask seed of `round`, whose cohort must have `roster_hash`."""

    kind: Literal["unlock"] = "unlock"
    round: PositiveInt
    roster_hash: Digest


class ApplyRequest(PayloadMessage):
    """Add chunk `piece` of the round's sum. After the last chunk the weights must have `weights_hash`."""

    kind: Literal["apply"] = "apply"
    sites: PositiveInt  # The cohort size.
    steps: tuple[float, ...]  # The quantization scale of each tensor.
    piece: NonNegativeInt
    weights_hash: Digest


class LocalTrainingRequest(Message):
    """Train the site-only or the pooled baseline."""

    kind: Literal["train_alone"] = "train_alone"


class PersonaliseRequest(Message):
    """Fine-tune the stored federated model on this site's data. The result never leaves the site."""

    kind: Literal["personalise"] = "personalise"


class ReleaseRequest(Message):
    """Send chunk `piece` of the locally trained model, if the node's policy allows it."""

    kind: Literal["release"] = "release"
    piece: NonNegativeInt


class StoreModelRequest(Message):
    """Store the current weights as the run's finished `model`."""

    kind: Literal["keep"] = "keep"
    model: Literal["federated", "pooled"]


class CompareRequest(Message):
    """Compare the finished models, and count their errors by speaker group."""

    kind: Literal["assess"] = "assess"


class CountersignRequest(Message):
    """Check `report` against the node's own records, and sign the head of its ledger."""

    kind: Literal["countersign"] = "countersign"
    report: Report


class FinishRequest(Message):
    """Delete the checkpoints of the completed run."""

    kind: Literal["finish"] = "finish"


Request = (
    PrepareRequest
    | ImportModelRequest
    | ResetRequest
    | LoadRequest
    | ScoreRequest
    | TrainRequest
    | UploadRequest
    | UnmaskRequest
    | ApplyRequest
    | LocalTrainingRequest
    | PersonaliseRequest
    | ReleaseRequest
    | StoreModelRequest
    | CompareRequest
    | CountersignRequest
    | FinishRequest
)
REQUEST_ADAPTER: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
