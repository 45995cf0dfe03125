"""The outcome of comparing two models."""

from typing import Literal

Verdict = Literal["better", "worse", "equivalent", "undecided"]


def classify_interval(low: float, high: float, margin: float) -> Verdict:
    """Classify a confidence interval of a WER difference. It is equivalent only wholly within ±`margin`."""
    if -margin < low and high < margin:
        return "equivalent"
    return "better" if high < 0 else "worse" if low > 0 else "undecided"
