"""Computes the coordinates of Tippett and DET plots, in an SVG view box of 240 by 200."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fl_app.rendering.axis import Axis
from fl_app.voice.metrics import RankedTrials, compute_error_rates

_LEFT, _RIGHT, _BOTTOM, _TOP = 40, 230, 164, 8
_DET_RATES = (0.001, 0.01, 0.05, 0.2, 0.5)


@dataclass(frozen=True)
class CurvePlot:
    """Tick positions by label, and the SVG points of each line by its CSS class."""

    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    lines: dict[str, str]


def build_tippett_plot(log10_lrs: np.ndarray, is_same: np.ndarray) -> CurvePlot:
    """Plot the same-speaker trials at or below each ratio, and the others at or above it."""
    x, y = Axis([-12, -8, -4, 0, 4, 8], _LEFT, _RIGHT), Axis([0, 0.25, 0.5, 0.75, 1], _BOTTOM, _TOP)
    ranked = RankedTrials(log10_lrs, is_same)
    steps = np.concatenate([[-np.inf], ranked.levels.repeat(2), [np.inf]])
    below, above = (rates.repeat(2) for rates in compute_error_rates(ranked.compute_fractions()))
    return CurvePlot(
        {f"{tick:g}".replace("-", "−"): x.get_position(tick) for tick in x.ticks},
        {f"{tick:.0%}": y.get_position(tick) for tick in y.ticks},
        {"curve": _format_points(x, steps, y, below), "curve other": _format_points(x, steps, y, above)},
    )


def build_det_plot(log10_lrs: np.ndarray, is_same: np.ndarray) -> CurvePlot:
    """Plot misses against false false_alarms, on normal deviate scales."""
    deviates = ndtri(_DET_RATES).tolist()
    x, y = Axis(deviates, _LEFT, _RIGHT), Axis(deviates, _BOTTOM, _TOP)
    misses, false_alarms = ndtri(
        np.clip(compute_error_rates(RankedTrials(log10_lrs, is_same).compute_fractions()), 0, 1)
    )
    ticks = dict(zip((f"{100 * rate:g}%" for rate in _DET_RATES), deviates, strict=True))
    return CurvePlot(
        {label: x.get_position(tick) for label, tick in ticks.items()},
        {label: y.get_position(tick) for label, tick in ticks.items()},
        {
            "level site": _format_points(x, x.ticks, y, y.ticks),
            "curve": _format_points(x, false_alarms, y, misses),
        },
    )


def _format_points(x: Axis, xs: np.ndarray | list[float], y: Axis, ys: np.ndarray | list[float]) -> str:
    """Round to integers and drop repeats, so that a report's size does not grow with its trials."""
    return " ".join(
        dict.fromkeys(f"{x.get_position(a):.0f},{y.get_position(b):.0f}" for a, b in zip(xs, ys, strict=True))
    )
