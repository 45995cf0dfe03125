"""Decides from the nodes' losses whether a round is rolled back. Test scores are not used."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal

from fl_app.federation.protocol.run_record import Report, ScoreRecord

JUMP_FACTOR, JUMP_MARGIN_NATS = 1.5, 0.5
RISE_FACTOR, RISE_MARGIN_NATS = 1.25, 0.2


def detect_divergence(
    report: Report, scores: Mapping[str, ScoreRecord]
) -> Literal["jump", "steady_rise"] | None:
    """Compare the loss in `scores` with the same nodes' initial loss and that of each committed round."""
    latest = {
        name: initial
        for name, node in report.nodes.items()
        if name in scores and (initial := node.models["initial"])
    }
    history = [dict(latest)]
    for record in report.committed_rounds:
        latest |= {name: result for name, result in record.scores.items() if name in latest}
        history.append(dict(latest))
    # A node whose label count has changed now validates on different utterances.
    names = [name for name in latest if _count_labels(latest[name]) == _count_labels(scores[name])]
    *earlier, current = (compute_mean_loss(results[name] for name in names) for results in (*history, scores))
    if current > JUMP_FACTOR * earlier[-1] + JUMP_MARGIN_NATS:
        return "jump"
    has_risen_twice = len(earlier) > 1 and current > earlier[-1] > earlier[-2]
    return (
        "steady_rise" if has_risen_twice and current > RISE_FACTOR * min(earlier) + RISE_MARGIN_NATS else None
    )


def compute_mean_loss(results: Iterable[ScoreRecord]) -> float:
    """Return the loss in nats per label over all of `results`."""
    loss_sum, label_count = 0.0, 0
    for result in results:
        for split_sum in (result.validation_loss_sum, result.train_loss_sum):
            loss_sum += math.inf if split_sum is None else split_sum
        label_count += _count_labels(result)
    return loss_sum / max(label_count, 1)


def _count_labels(result: ScoreRecord) -> int:
    return result.validation_labels + result.train_labels
