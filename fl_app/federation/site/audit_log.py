"""A node's local records of a run. They contain file names and are never sent."""

import hashlib
import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from fl_app.common.files import append_line
from fl_app.common.json_record import JsonRecord
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.error_codes import ErrorCode, RequestRejected
from fl_app.federation.protocol.replies import Message, PayloadMessage

FORMAT = 1
LOG_FILE_NAME, SENT_FILE_NAME = "site.log", "sent.jsonl"


class RunSources(JsonRecord):
    """The corpora that a run has read, and the directories in which it has cached their features."""

    FILE = "sources.json"

    format: Literal[1] = 1
    corpora: set[Path] = set()
    caches: set[Path] = set()


class AuditLog:
    """Writes site.log, sent.jsonl and sources.json in the directory of `store`."""

    def __init__(self, store: RunStore) -> None:
        self._directory, self._has_logged_approval_wait = store.directory, False
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Not registered with `logging.getLogger`, so that no NVFlare handler can receive a record.
        self.logger = logging.Logger("fedasr")
        handler = logging.FileHandler(
            self._directory / LOG_FILE_NAME, encoding="utf-8", errors="backslashreplace", delay=True
        )
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self.logger.addHandler(handler)

    def record_sent(self, reply: Message) -> None:
        """Append `reply` to sent.jsonl. A payload is recorded by its size and hash."""
        time = datetime.now(UTC).isoformat()
        entry = {"format": FORMAT, "time": time, "message": reply.model_dump(mode="json")}
        if isinstance(reply, PayloadMessage):
            entry["payload_bytes"] = len(reply.payload)
            entry["payload_sha256"] = hashlib.sha256(reply.payload).hexdigest()
        append_line(self._directory / SENT_FILE_NAME, json.dumps(entry))

    def has_prepared(self) -> bool:
        """Return whether this node has ever told the server that it is prepared for the run."""
        path = self._directory / SENT_FILE_NAME
        return path.exists() and b'"kind": "prepared"' in path.read_bytes()

    def record_failure(self, request: Message, error: Exception) -> None:
        """Log `error`. A pending approval is logged once, though the request repeats every few seconds."""
        if isinstance(error, RequestRejected) and error.code == ErrorCode.APPROVAL:
            if self._has_logged_approval_wait:
                return
            self._has_logged_approval_wait = True
        traceback = None if isinstance(error, RequestRejected) else error
        self.logger.error("%s refused: %s", type(request).__name__, error, exc_info=traceback)

    def record_sources(self, corpora: Iterable[Path], cache_directory: Path) -> None:
        """Record the paths that `site purge` needs to find the run's cache after site.yaml has changed."""
        sources = RunSources.read(self._directory) or RunSources()
        sources.corpora |= set(corpora)
        sources.caches.add(cache_directory)
        sources.write(self._directory)
