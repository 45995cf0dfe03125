"""The geometry of the HTML report's plots. The templates draw them as SVG."""

import math
import textwrap
from dataclasses import dataclass
from typing import Self

from fl_app.federation.protocol.replies import ModelName
from fl_app.rendering.axis import Axis
from fl_app.report.metrics import ReportMetrics

_MAX_MARKERS = 25


@dataclass(frozen=True)
class WerCurve:
    """One node's (round, WER) points, where round 0 is the initial model, and its baselines' WER."""

    committed: list[tuple[int, float]]
    rolled_back: list[tuple[int, float]]
    baseline_wers: dict[ModelName, float]


@dataclass(frozen=True)
class RoundPlot:
    """One panel per node, all with the same axes. Fifty curves in one panel would be unreadable."""

    curves: dict[str, WerCurve]
    x: Axis
    y: Axis

    @classmethod
    def from_metrics(cls, metrics: ReportMetrics, baselines: list[ModelName]) -> Self:
        """Return the plot of WER by round, with a horizontal line for each of `baselines`."""
        curves = {name: _build_curve(metrics, name, baselines) for name in metrics.nodes}
        rates = [
            wer for curve in curves.values() for _, wer in (*curve.committed, *curve.baseline_wers.items())
        ]
        x_axis = Axis.from_values((record.round for record in metrics.main_report.rounds), 1, 38, 226)
        return cls(curves, x_axis, Axis.from_values(rates, 0.01, 138, 10))

    def format_polyline(self, curve: WerCurve) -> str:
        """Return the `points` attribute of the curve's SVG polyline."""
        points = (
            f"{self.x.get_position(number)},{self.y.get_position(wer)}" for number, wer in curve.committed
        )
        return textwrap.fill(" ".join(points), 110)

    def list_markers(self, curve: WerCurve) -> list[tuple[int, float]]:
        """Return the points to mark: all of them, or only the last of a long curve."""
        return curve.committed if len(curve.committed) <= _MAX_MARKERS else curve.committed[-1:]


def build_difference_axis(metrics: ReportMetrics, baseline: ModelName) -> Axis:
    """Return the forest plot's axis. It is in percent of the width, so labels keep their size on a phone."""
    comparisons = filter(None, (node.comparisons.get(baseline) for node in metrics.nodes.values()))
    values = [value for item in comparisons for value in (item.difference, *(item.interval or ()))]
    return Axis.from_values([-metrics.margin, metrics.margin, *values], 0.001, 6, 94)


def _build_curve(metrics: ReportMetrics, name: str, baselines: list[ModelName]) -> WerCurve:
    results, rounds = metrics.nodes[name].results, metrics.main_report.rounds
    scores = {0: results["initial"]} | {record.round: record.scores.get(name) for record in rounds}
    rates = {number: score.wer for number, score in scores.items() if score and score.wer is not None}
    outcomes = {0: "kept"} | {record.round: record.outcome for record in rounds}
    return WerCurve(
        [(number, wer) for number, wer in rates.items() if outcomes[number] == "kept"],
        # A rolled-back round without a score is drawn at the top of the axis.
        [(number, rates.get(number, math.inf)) for number in outcomes if outcomes[number] == "undone"],
        {model: score.wer for model in baselines if (score := results[model]) and score.wer is not None},
    )
