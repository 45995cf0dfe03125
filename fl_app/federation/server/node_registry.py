"""The coordinator's state for each node: whether it is prepared, its weights, and its last failure."""

from collections.abc import Callable, Iterable, Mapping

from fl_app.federation.aggregation.flat_weights import FP32, FlatWeights
from fl_app.federation.protocol.error_codes import ErrorCode, describe_error_code
from fl_app.federation.protocol.membership import MembershipList
from fl_app.federation.protocol.replies import DoneReply, ErrorReply, Message, ModelName, ScoreReply
from fl_app.federation.protocol.requests import LoadRequest, Request, ResetRequest, ScoreRequest
from fl_app.federation.protocol.roles import Role
from fl_app.federation.protocol.run_record import ScoreRecord
from fl_app.federation.protocol.run_status import ProgressEvent, Stage
from fl_app.federation.server.transport import Transport, WaitOptions

MAX_CONCURRENT_TRANSFERS = 6  # Bounds the server's memory.


class NodeRegistry:
    """Sends requests through `transport`, and tracks each node's state from the replies."""

    def __init__(self, transport: Transport, membership: MembershipList, initial_weights_hash: str) -> None:
        self.transport, self.membership = transport, membership
        self._initial_weights_hash = initial_weights_hash
        self.prepared_nodes: set[str] = set()
        self.failures: dict[str, ErrorCode | str] = {}  # The node's error code, or the server's reason.
        self.weights_hash_by_node: dict[str, str] = {}
        self.round_estimates_s: dict[str, float] = {}
        self.bytes_up = self.bytes_down = 0

    def list_active_nodes(self, *roles: Role) -> list[str]:
        """Return the prepared and connected nodes that have one of `roles`."""
        active = self.prepared_nodes & self.transport.get_connected_nodes()
        return [name for name in self.membership.list_nodes(*roles) if name in active]

    def record_prepared(self, name: str, round_estimate_s: float) -> None:
        """Record that the node `name` has accepted the job and loaded the initial weights."""
        self.prepared_nodes.add(name)
        self.weights_hash_by_node[name] = self._initial_weights_hash
        self.round_estimates_s[name] = round_estimate_s

    def get_failure(self, name: str) -> str:
        """Return the reason for the node's last failure."""
        failure = self.failures.get(name, "it is not connected")
        return describe_error_code(failure) if isinstance(failure, ErrorCode) else failure

    def send_requests[R: Message](
        self, requests: Mapping[str, Request], reply_type: type[R], options: WaitOptions
    ) -> dict[str, R]:
        """Return the replies of `reply_type` by node, and record a failure for every other node."""
        replies = self.transport.send_requests(requests, options) if requests else {}
        self.bytes_down += sum(len(getattr(request, "payload", b"")) for request in requests.values())
        self.bytes_up += sum(len(getattr(reply, "payload", b"")) for reply in replies.values())
        valid_replies: dict[str, R] = {}
        for name in requests:
            reply = replies.get(name)
            if isinstance(reply, reply_type):
                valid_replies[name] = reply
                continue
            self.weights_hash_by_node.pop(name, None)
            if isinstance(reply, ErrorReply):
                self.failures[name] = reply.code
                if reply.code in (ErrorCode.NOT_PREPARED, ErrorCode.APPROVAL):
                    self.prepared_nodes.discard(name)
            else:
                self.failures[name] = "its reply was malformed" if reply else "it did not answer in time"
        return valid_replies

    def broadcast[R: Message](
        self, names: Iterable[str], request: Request, reply_type: type[R], options: WaitOptions
    ) -> dict[str, R]:
        """Call `send_requests` with the same `request` for each of `names`."""
        return self.send_requests(dict.fromkeys(names, request), reply_type, options)

    def filter_by_weights(self, names: Iterable[str], weights_hash: str) -> list[str]:
        """Return the nodes of `names` whose current weights have `weights_hash`."""
        return [name for name in names if self.weights_hash_by_node.get(name) == weights_hash]

    def sync_weights(self, names: list[str], weights: FlatWeights) -> list[str]:
        """Send `weights` to the nodes of `names` that lack them, and return those that then have them."""
        if weights.hash == self._initial_weights_hash:
            return self.reset_weights(names)
        chunks = weights.list_chunks(FP32)
        self.send_chunks(
            [name for name in names if self.weights_hash_by_node.get(name) != weights.hash],
            weights.hash,
            len(chunks),
            lambda index: LoadRequest(
                piece=index, weights_hash=weights.hash, payload=weights.read_chunk(chunks[index])
            ),
            WaitOptions(ProgressEvent(Stage.SENDING_WEIGHTS)),
        )
        return self.filter_by_weights(names, weights.hash)

    def reset_weights(self, names: list[str]) -> list[str]:
        """Reset `names` to the initial weights, and return the nodes that then have them."""
        weights_hash, options = self._initial_weights_hash, WaitOptions(ProgressEvent(Stage.RESETTING))
        stale_nodes = [name for name in names if self.weights_hash_by_node.get(name) != weights_hash]
        replies = self.broadcast(stale_nodes, ResetRequest(), DoneReply, options)
        self.weights_hash_by_node |= dict.fromkeys(replies, weights_hash)
        return self.filter_by_weights(names, weights_hash)

    def send_chunks(
        self,
        names: list[str],
        weights_hash: str,
        chunk_count: int,
        build_request: Callable[[int], Request],
        options: WaitOptions,
    ) -> None:
        """Send the chunks that produce `weights_hash`. A node that fails one chunk receives no more."""
        for group in split_into_transfer_groups(names):
            for index in range(chunk_count):
                chunk_options = options.slice_progress(index, chunk_count)
                group = list(self.broadcast(group, build_request(index), DoneReply, chunk_options))
            self.weights_hash_by_node |= dict.fromkeys(group, weights_hash)

    def score_weights(
        self, names: Iterable[str], model: ModelName | None, options: WaitOptions | None = None
    ) -> dict[str, ScoreRecord]:
        """Score each node's current weights. `model` is their name if they are a finished model."""
        options = options or WaitOptions(ProgressEvent(Stage.SCORING_MODEL, model=model or ""))
        replies = self.broadcast(names, ScoreRequest(model=model), ScoreReply, options)
        return {name: ScoreRecord.from_reply(reply) for name, reply in replies.items()}


def split_into_transfer_groups(names: list[str]) -> list[list[str]]:
    """Split `names` into groups of nodes that transfer chunks concurrently."""
    size = MAX_CONCURRENT_TRANSFERS
    return [names[start : start + size] for start in range(0, len(names), size)]
