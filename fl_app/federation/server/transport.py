"""The interface through which the coordinator reaches the nodes, and the exceptions that interrupt a run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self

from fl_app.errors import RunError
from fl_app.federation.protocol.replies import Reply
from fl_app.federation.protocol.requests import Request
from fl_app.federation.protocol.run_status import ProgressEvent, Stage


class RunPaused(RunError):
    """The run cannot continue now. It resumes when a node or the server restarts."""


class AwaitingApproval(RunPaused):
    """The run has yielded to another job, and resumes once the nodes `names` have approved it."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"It is {ProgressEvent(Stage.AWAITING_APPROVAL, nodes=tuple(names)).describe()}.")
        self.names = names


class MembershipChanged(Exception):
    """The set of nodes has changed, which requires a new NVFlare job."""


@dataclass(frozen=True)
class WaitOptions:
    """How long to wait for a batch of replies, and the progress `event` to report meanwhile."""

    event: ProgressEvent
    deadline_s: float | None = None
    stall_timeout_s: float | None = None  # The longest that a node may report no further progress.
    reply_bytes: int = 0  # The expected payload size, which extends the timeout.
    long_running: bool = False  # Tolerate a network outage, because the work is expensive to repeat.
    progress_range: tuple[float, float] = (0, 1)  # The fraction of the stage that this batch covers.

    def slice_progress(self, index: int, count: int, reply_bytes: int = 0) -> Self:
        """Return the options for batch `index` of `count` equal batches."""
        return replace(self, progress_range=(index / count, (index + 1) / count), reply_bytes=reply_bytes)


class Transport(Protocol):
    """Delivers requests to nodes, during one NVFlare job or in a test."""

    def get_connected_nodes(self) -> set[str]:
        """Return the nodes that can receive a request now."""

    def has_membership_changed(self) -> bool:
        """Return whether a node has connected, or the membership list has changed, since the job started."""

    def send_requests(self, requests: Mapping[str, Request], options: WaitOptions, /) -> dict[str, Reply]:
        """Send `requests` concurrently. A node that times out has no entry in the result."""

    def wait_for_approval(self, names: list[str]) -> None:
        """Report that the run awaits approval by `names`, and return when they should be polled again."""
