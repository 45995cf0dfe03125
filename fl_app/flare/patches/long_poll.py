"""Long polling for tasks. NVFlare's plain polling costs CPU at short intervals and latency at long ones."""

import threading
from collections import defaultdict
from typing import Any

from nvflare.apis.fl_constant import FLContextKey
from nvflare.private.fed.server.server_runner import ServerRunner

from fl_app.flare.patches import require_target

_TIMEOUT_S, _CLOSED_TIMEOUT_S = 2.0, 0.1
_REQUEST_INTERVAL_S = 0.005
_MAX_NODE_COUNT = 32  # Each blocked request takes one of the server's 64 threads, and replies need some too.

_upstream_get_task = require_target(ServerRunner, "_try_to_get_task", "self", "client", "fl_ctx")


class LongPoll:
    """Blocks each node's task request until there is a task or a timeout."""

    def __init__(self, fl_ctx: Any, node_count: int) -> None:
        self._events: dict[str, threading.Event] = defaultdict(threading.Event)
        self._runner, self._timeout_s = fl_ctx.get_prop(FLContextKey.RUNNER), _TIMEOUT_S
        if node_count <= _MAX_NODE_COUNT:
            self._runner._try_to_get_task = self._get_task
            self._runner.config.task_request_interval = _REQUEST_INTERVAL_S

    def notify(self, name: str) -> None:
        """Wake the blocked request of the node `name`."""
        self._events[name].set()

    def close(self) -> None:
        """Wake all blocked requests, and shorten the timeout of later ones."""
        self._timeout_s = _CLOSED_TIMEOUT_S
        for event in list(self._events.values()):
            event.set()

    def _get_task(self, client: Any, fl_ctx: Any) -> tuple[str, str, Any]:
        event = self._events[client.name]
        event.clear()
        task = _upstream_get_task(self._runner, client, fl_ctx)
        if not task[0] and event.wait(self._timeout_s):
            return _upstream_get_task(self._runner, client, fl_ctx)
        return task
