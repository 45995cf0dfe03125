"""Each finished model's hypotheses for a node's test part. They contain text and ids, and are never sent."""

from typing import Literal

from pydantic import BaseModel

from fl_app.common.json_record import JsonRecord
from fl_app.federation.host.run_store import RunStore
from fl_app.federation.protocol.replies import ModelName
from fl_app.scoring.error_counts import ErrorCounts, count_errors_per_utterance


class ScoredUtterance(BaseModel):
    """A test utterance with its normalised reference (`said`) and hypothesis (`heard`)."""

    id: str
    speaker: str
    gender: str
    age: str
    accent: str
    language: str = ""  # Empty in the records of older releases.
    said: str
    heard: str


class StoredHypotheses(JsonRecord):
    """One model's scored utterances."""

    FILE = "heard.json"

    format: Literal[1] = 1
    model: ModelName
    weights_hash: str
    test_fingerprint: str
    lines: list[ScoredUtterance]

    def count_errors(self) -> list[ErrorCounts]:
        """Return the word error counts of each utterance."""
        references, hypotheses = [line.said for line in self.lines], [line.heard for line in self.lines]
        return count_errors_per_utterance(references, hypotheses)

    def save(self, run: RunStore) -> None:
        """Write this record under `run`, replacing any earlier one for the same model."""
        self.write(run.hypothesis_directory / self.model)


def read_hypotheses(run: RunStore) -> dict[ModelName, StoredHypotheses]:
    """Return the stored hypotheses of each model of `run`."""
    records = map(StoredHypotheses.read, sorted(run.hypothesis_directory.glob("[!.]*")))
    return {record.model: record for record in records if record}
