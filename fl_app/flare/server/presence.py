"""The nodes that are connected to the server.

NVFlare fixes a job's participants at its start, and only the server's parent process sees heartbeats and
later logins. It passes them to the job process in presence.json.
"""

import hashlib
from collections.abc import Mapping
from typing import Literal

from fl_app.common.json_record import JsonRecord


class Presence(JsonRecord):
    """A snapshot of the server's connections and job queue."""

    FILE = "presence.json"

    format: Literal[1] = 1
    arrived: dict[str, str] = {}  # The token hash of each node that logged in after the job was scheduled.
    beating: list[str] = []  # The nodes with a heartbeat within `silence_s`.
    has_queued_jobs: bool = False

    def find_new_nodes(self, tokens: Mapping[str, str]) -> set[str]:
        """Return the nodes whose current login is not one of `tokens`, the logins of the running job."""
        return {name for name, hashed in self.arrived.items() if hashed != hash_token(tokens.get(name, ""))}


def hash_token(token: str) -> str:
    """Return a digest that identifies a login token without disclosing it."""
    return hashlib.sha256(token.encode()).hexdigest()
