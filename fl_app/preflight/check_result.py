"""The results of preflight checks."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fl_app.errors import UserError

CheckLevel = Literal["ok", "note", "FAIL"]
CheckMessages = Iterator[tuple[CheckLevel, str]]


class CheckResult(NamedTuple):
    """One line of the output of `check`."""

    level: CheckLevel
    topic: str
    text: str


def collect_results(topic: str, messages: CheckMessages) -> list[CheckResult]:
    """Consume `messages`. An error becomes the last result of `topic`, so that other checks still run."""
    results = []
    try:
        for level, text in messages:
            results.append(CheckResult(level, topic, text))
    except UserError as error:
        results.append(CheckResult("FAIL", topic, str(error)))
    except OSError as error:
        advice = "Check the path, and that the user who starts fedasr may read it."
        results.append(CheckResult("FAIL", topic, f"{error.filename}: {error.strerror}. {advice}"))
    return results
