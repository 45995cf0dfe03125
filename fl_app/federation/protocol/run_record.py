"""The schema of report.json: the signed record of a run, and the state from which it resumes."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, computed_field

from fl_app.common.json_record import JsonRecord
from fl_app.federation.protocol import replies
from fl_app.federation.protocol.job import Job
from fl_app.federation.protocol.language_scores import (
    LanguageScores,
    collect_language_scores,
    sum_language_scores,
)
from fl_app.federation.protocol.membership import MembershipList, SignedMembershipList
from fl_app.federation.protocol.replies import ModelName


class ScoreRecord(BaseModel):
    """A node's signed score for one model."""

    STORED_DEFAULTS: ClassVar[dict[str, Any]] = replies.EvaluationCounts.STORED_DEFAULTS | dict.fromkeys(
        ("characters", "character_errors", "weights_hash", "signature")
    )

    words: int
    substitutions: int
    deletions: int
    insertions: int
    empty_share: float
    validation_loss_sum: float | None
    validation_labels: int
    train_loss_sum: float | None = 0
    train_labels: int = 0
    # A report from before scores were signed has none of these.
    characters: int | None = None
    character_errors: int | None = None
    weights_hash: str | None = None
    signature: str | None = None

    @classmethod
    def from_reply(cls, reply: replies.ScoreReply) -> Self:
        """Return the stored form of `reply`."""
        return cls(**reply.model_dump(exclude={"kind"}))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def wer(self) -> float | None:
        return self.errors / self.words if self.words else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cer(self) -> float | None:
        return (self.character_errors or 0) / self.characters if self.characters else None

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions


class NodeRecord(BaseModel):
    """The results at one site, or at the dummy node."""

    STORED_DEFAULTS: ClassVar[dict[str, Any]] = {
        "models": dict.fromkeys(("initial", "federated", "site", "pooled")),
        "reasons": {},
        "site_models": {},
        **dict.fromkeys(("speech", "baseline", "baseline_hash", "personalised_hash", "assessed")),
    }

    role: Literal["site", "dummy"]
    speech: replies.DatasetSummary | None = None
    models: dict[ModelName, ScoreRecord | None] = dict.fromkeys(("initial", "federated", "site", "pooled"))
    reasons: dict[ModelName, str] = {}  # The reason for each missing score.
    baseline: replies.TrainingStatistics | None = None
    baseline_hash: str | None = None
    personalised_hash: str | None = None
    assessed: replies.SignedComparison | None = None
    # This node's score for each released site-only model, by the site that trained it.
    site_models: dict[str, ScoreRecord] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def languages(self) -> LanguageScores:
        hashes = {model: score.weights_hash for model, score in self.models.items() if score}
        return collect_language_scores(hashes, [self.assessed.findings] if self.assessed else [])


class PooledRecord(BaseModel):
    """The training of the pooled baseline at the node `name`."""

    name: str
    train: replies.SplitStatistics
    effort: replies.TrainingStatistics
    weights_hash: str


class ContributorRecord(replies.TrainingStatistics):
    """A site's work in one round. `share` is its aggregation weight."""

    share: float
    duration_s: int


class RoundRecord(BaseModel):
    """One round. Its `outcome` is committed (`kept`), rolled back (`undone`) or aborted (`spent`)."""

    STORED_DEFAULTS: ClassVar[dict[str, Any]] = {
        "absent": {},
        "scores": {},
        "duration_s": 0,
        **dict.fromkeys(("weights_hash", "bytes_up", "bytes_down", "divergence")),
    }

    round: int
    outcome: Literal["kept", "undone", "spent"]
    divergence: Literal["jump", "steady_rise"] | None = None  # The cause of a rollback.
    weights_hash: str | None = None
    roster: dict[str, ContributorRecord]
    absent: dict[str, str] = {}  # The reason for each site's absence from the cohort.
    scores: dict[str, ScoreRecord] = {}
    deadline_s: float
    duration_s: float = 0
    # Payload bytes, summed over all nodes.
    bytes_up: int | None = None
    bytes_down: int | None = None


class LedgerEntry(BaseModel):
    """The `hash` of one `part` of the report, and the `head` of the chain after it."""

    part: str
    hash: str
    head: str


class Report(JsonRecord):
    """The record of one run. docs/report.md describes the fields; `ReportWriter` modifies them."""

    STORED_DEFAULTS: ClassVar[dict[str, Any]] = {
        "format": 1,
        "alphabet_version": 1,
        "finished": False,
        "countersignatures": {},
        **dict.fromkeys(("start_weights_hash", "model_revision", "model_hash", "final_delimiter", "pooled")),
        **{name: [] for name in ("rounds", "holders", "waiting_for", "warnings", "rolls", "ledger")},
    }

    FILE = "report.json"

    format: Literal[1] = 1
    run: str
    job_hash: str
    job: Job
    fedasr_version: str
    normaliser_version: int
    alphabet_version: int = 1
    start_hash: str
    start_weights_hash: str | None = None
    model_revision: str | None = None  # The commit of the initial model, if the server took it from the hub.
    model_hash: str | None = None  # Of the complete main model, as exported.
    final_delimiter: bool | None = None
    finished: bool = False
    nodes: dict[str, NodeRecord]
    pooled: PooledRecord | None = None
    rounds: list[RoundRecord] = []
    holders: list[str] = []  # The nodes that have stored the run's main model.
    waiting_for: list[str] = []  # Nodes that lack a score or the model. Resubmitting the job adds them.
    warnings: list[str] = []
    rolls: list[SignedMembershipList] = []  # Every membership list that the run has used.
    ledger: list[LedgerEntry] = []
    countersignatures: dict[str, str] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def languages(self) -> LanguageScores:
        """The totals over the sites, excluding the dummy node."""
        return sum_language_scores([node.languages for node in self.nodes.values() if node.role == "site"])

    @property
    def committed_rounds(self) -> list[RoundRecord]:
        return [record for record in self.rounds if record.outcome == "kept"]

    @property
    def has_diverged(self) -> bool:
        """Whether the last round and the previous non-aborted one were both rolled back."""
        outcomes = [record.outcome for record in self.rounds if record.outcome != "spent"]
        return outcomes[-2:] == ["undone", "undone"] and self.rounds[-1].outcome == "undone"

    @property
    def has_stopped_early(self) -> bool:
        """Whether training ended at the last committed round because the loss kept rising."""
        return (
            self.has_diverged and self.rounds[-1].divergence == "steady_rise" and bool(self.committed_rounds)
        )

    @property
    def has_trained(self) -> bool:
        return bool(self.rounds or self.pooled or any(node.baseline for node in self.nodes.values()))

    @property
    def progress_count(self) -> int:
        """Increases whenever work is completed that a restart would not repeat."""
        scored = [model for node in self.nodes.values() for model, score in node.models.items() if score]
        return len(self.committed_rounds) + len(scored) - scored.count("initial")

    @property
    def is_complete(self) -> bool:
        return self.finished and not self.waiting_for and not self.unsigned_nodes

    @property
    def membership(self) -> MembershipList | None:
        return max((signed.roll for signed in self.rolls), key=lambda item: item.serial, default=None)

    @property
    def unsigned_nodes(self) -> list[str]:
        """The members whose model comparison or countersignature is missing."""
        names = self.membership.list_nodes("site", "dummy") if self.membership else []
        signed = {name for name, node in self.nodes.items() if node.assessed} & self.countersignatures.keys()
        return [name for name in names if name not in signed]

    def list_unscored(self, names: list[str], model: ModelName) -> list[str]:
        """Return the nodes of `names` that have no score for `model`."""
        return [name for name in names if not self.nodes[name].models[model]]
