"""The status of a run across its NVFlare jobs, and the events that change it.

The controller writes `JobProgress` from the server's job process. The run supervisor is the only writer of
`RunStatus`, and computes each new value with `apply_event`.
"""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer

from fl_app.common.json_record import JsonRecord

RunState = Literal["queued", "running", "paused", "finished", "failed", "stopped"]
_QUEUED_ACTIVITY = "waiting for its job to start"


class Stage(Enum):
    """A step of a run. The name is stored; the value is the template of the displayed text."""

    STARTING = "starting"
    PREPARING = "caching features"
    AWAITING_APPROVAL = "waiting for approval by the sysadmin of {nodes} (`fedasr site jobs KIT` there)"
    SENDING_INITIAL_MODEL = "sending the earlier run's model"
    SENDING_WEIGHTS = "sending weights"
    RESETTING = "resetting to the initial model"
    TRAINING = "training"
    UPLOADING = "uploading updates"
    UNMASKING = "unmasking the sum"
    SENDING_UPDATE = "sending the averaged update"
    SCORING = "scoring"
    TRAINING_MODEL = "training the {model} model"
    SCORING_MODEL = "scoring the {model} model"
    CROSS_SCORING = "scoring the model of {nodes} at the other nodes"
    FETCHING_MODEL = "fetching the model of {nodes}"
    STORING_MODEL = "storing the model"
    COMPARING = "comparing the models"
    COUNTERSIGNING = "countersigning the ledger"
    FINISHING = "finishing"


@dataclass(frozen=True)
class ProgressEvent:
    """What the coordinator is doing. `round` and `round_count` are set for the stages of a round."""

    stage: Annotated[
        Stage,
        BeforeValidator(lambda name: Stage.__members__.get(name, name)),
        PlainSerializer(lambda stage: stage.name),
    ]
    round: int | None = None
    round_count: int | None = None
    model: str = ""
    nodes: tuple[str, ...] = ()

    def describe(self) -> str:
        """Return the text to display, such as "round 3/10: unmasking the sum"."""
        model = "site-only" if self.model == "site" else self.model
        text = self.stage.value.format(model=model, nodes=", ".join(self.nodes))
        return f"round {self.round}/{self.round_count}: {text}" if self.round else text


class JobProgress(JsonRecord):
    """The latest state that the controller of the NVFlare job `job_id` reported."""

    FILE = "progress.json"

    format: Literal[1] = 1
    job_id: str
    state: RunState = "running"
    cause: str = ""
    event: ProgressEvent = ProgressEvent(Stage.STARTING)
    fraction: float = 0  # Of the current stage.
    awaiting_approval: list[str] = []


@dataclass(frozen=True)
class JobQueued:
    """`job_id` entered NVFlare's queue, with `milestones` units of the run's work complete."""

    job_id: str
    milestones: int = -1
    idle_job_count: int = 0


@dataclass(frozen=True)
class JobFailed:
    """The last job ended with `nvflare_status` and made no progress."""

    nvflare_status: str


class StopRequested:
    """An admin requested a stop. The run stays active until its jobs have ended."""


class JobAborted:
    """The last job has ended after a stop request or an admin's `abort_job`."""


class RunStatus(JsonRecord):
    """The status of the run with the id `run`."""

    FILE = "status.json"

    format: Literal[1] = 1
    run: str
    state: RunState = "queued"
    cause: str = ""
    activity: str = _QUEUED_ACTIVITY  # For display only.
    progress: float = 0
    links: list[str] = []  # The ids of the run's NVFlare jobs, the current one last.
    awaiting_approval: list[str] = []  # The nodes whose sysadmin has not approved the job yet.
    # The remaining fields are internal to the run supervisor.
    milestones: int = -1  # The progress counter when the last job was queued, or -1 for the first job.
    idle_links: int = 0  # The number of consecutive jobs without progress.
    last_started_job: str = ""
    stop_requested_job: str = ""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running", "paused")

    def to_public_dict(self) -> dict[str, Any]:
        """Return the fields that an admin sees."""
        fields = {"run", "state", "cause", "activity", "progress", "links", "awaiting_approval"}
        return self.model_dump(include=fields)


RunEvent = JobQueued | JobProgress | JobFailed | StopRequested | JobAborted


def apply_event(status: RunStatus, event: RunEvent) -> RunStatus:
    """Return the status that follows `status` after `event`, without modifying either."""
    changes: dict[str, Any] = {}
    match event:
        case JobQueued():
            changes = {
                "state": "queued",
                "cause": "",
                "activity": status.activity if status.awaiting_approval else _QUEUED_ACTIVITY,
                "progress": 0,
                "links": [*status.links, event.job_id],
                "milestones": event.milestones,
                "idle_links": event.idle_job_count,
            }
        # The record outlives its job, so it is ignored once the run has left `running`.
        case JobProgress() if event.job_id != status.last_started_job or status.state == "running":
            changes = {
                "state": event.state,
                "cause": event.cause,
                "activity": event.event.describe(),
                "progress": event.fraction,
                "awaiting_approval": event.awaiting_approval,
                "links": [*(job_id for job_id in status.links if job_id != event.job_id), event.job_id],
                # An unknown job was submitted by an admin, who may have fixed the cause of earlier failures.
                "idle_links": status.idle_links if event.job_id in status.links else 0,
                "last_started_job": event.job_id,
            }
        case JobFailed():
            cause = f"Its last job made no progress, and ended as {event.nvflare_status}."
            changes = {"state": "paused", "cause": cause}
        case StopRequested():
            changes = {"stop_requested_job": status.links[-1]}
        case JobAborted():
            cause = "An admin stopped it. Submit the same job to resume."
            changes = {"state": "stopped", "cause": cause, "awaiting_approval": []}
    return status.model_copy(update=changes)


def apply_job_progress(status: RunStatus | None, run_directory: Path) -> RunStatus | None:
    """Apply the `JobProgress` in `run_directory`, if any, to `status`, which is None for a new run."""
    progress = JobProgress.read(run_directory)
    return apply_event(status or RunStatus(run=run_directory.name), progress) if progress else status


def describe_state(run_id: str, state: RunState, cause: str) -> str:
    """Return a sentence such as "Run ID has failed.", followed by `cause`."""
    predicates = {"finished": "has finished", "failed": "has failed", "stopped": "has stopped"}
    return f"Run {run_id} {predicates.get(state, f'is {state}')}. {cause}".strip()
