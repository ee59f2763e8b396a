"""The geometry of the report's line charts and transition diagram.

The page's template draws them, as SVG that needs no script. All coordinates are in pixels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.core.arrays import Array, Floats
from sojourn.report.arrows import curve_between
from sojourn.sessions.cohorts import round_step

# The edges of a line chart's plotting area.
LEFT, RIGHT, TOP, BOTTOM = 56, 448, 10, 190
_X_TICKS = 4
_Y_INTERVALS = 5

_MOST_NODES = 8
_MOST_ARROWS = 20
# The diagram's states lie on an ellipse.
_CENTRE_X = 330
_RADIUS_X = 240
_MARGIN_Y = 70
_ARROW_BEND = 44
_ARROW_CLEARANCE = 46


@dataclass(frozen=True)
class Chart:
    """A line chart. Each line, and the band, is the `points` attribute of an SVG shape."""

    title: str
    actual: str
    forecast: str
    existing: str
    """The part of the forecast that is due to users who have already signed up."""
    band: str
    """The outline of the forecast's interval."""
    now: float
    """The x at which the actual line ends and the forecast begins."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    """Like `x_ticks`, the coordinate and the label of each tick."""


def line_chart(
    title: str,
    labels: Sequence[str],
    actual: Floats,
    ahead: dict[str, Floats],
    at: Array | None = None,
) -> Chart:
    """Lay out a series and its forecast.

    `ahead` holds the forecast's lines: expected, existing, low and high. `labels` name the actual
    points and then those ahead, and `at` gives their times if they are not evenly spaced.
    """
    times = np.arange(len(labels)) if at is None else at
    x = np.interp(times, [times[0], times[-1]], [LEFT, RIGHT])
    y_ticks = _round_ticks(np.concatenate([actual, *ahead.values(), [0]]))

    def to_y(values: Floats) -> Floats:
        return np.interp(values, [y_ticks[0], y_ticks[-1]], [BOTTOM, TOP])

    def points(xs: Floats, values: Floats) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, to_y(values), strict=True))

    # Each line of the forecast starts from the last actual point.
    x_ahead = x[len(actual) - 1 :]
    lines = {name: np.append(actual[-1], values) for name, values in ahead.items()}
    labelled = np.unique(np.linspace(0, len(x) - 1, _X_TICKS).round().astype(int))
    return Chart(
        title=title,
        actual=points(x[: len(actual)], actual),
        forecast=points(x_ahead, lines["expected"]),
        existing=points(x_ahead, lines["existing"]),
        band=points(
            np.append(x_ahead, x_ahead[::-1]), np.append(lines["low"], lines["high"][::-1])
        ),
        now=round(float(x_ahead[0]), 1),
        x_ticks=[(round(float(x[index]), 1), labels[index]) for index in labelled],
        y_ticks=[
            (round(y, 1), _abbreviate(tick)) for y, tick in zip(to_y(y_ticks), y_ticks, strict=True)
        ],
    )


def _round_ticks(values: Floats) -> Floats:
    """Evenly spaced round numbers that span the values, with the last above them all."""
    step = round_step(max(float(np.ptp(values)), 1) / _Y_INTERVALS)
    lowest = math.floor(values.min() / step)
    highest = math.ceil(values.max() / step + 1e-9)
    return np.arange(lowest, highest + 1) * step


def _abbreviate(number: float) -> str:
    """Write 1,500,000 as 1.5M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.4g}{suffix}"
    return f"{number:.4g}"


def diagram(states: Sequence[str], counts: Floats, rates: Floats, labels: Array) -> dict[str, Any]:
    """Lay out the busiest states on a ring, with arrows for the commonest moves between them.

    `counts`, `rates` and `labels` are indexed by source and target. Wider arrows have higher rates.
    The result holds the `nodes`, the `arrows`, the `height`, and how many moves were `left_out`.
    """
    traffic = counts.sum(axis=0) + counts.sum(axis=1)
    shown = np.sort(np.argsort(-traffic, kind="stable")[:_MOST_NODES])
    angle = np.pi + 2 * np.pi * np.arange(len(shown)) / len(shown)
    radius_y = _vertical_radius(len(shown))
    x = _CENTRE_X + _RADIUS_X * np.cos(angle)
    y = radius_y + _MARGIN_Y + radius_y * np.sin(angle)
    centres = dict(zip(shown, x + 1j * y, strict=True))
    nodes = [
        {"x": round(centre.real), "y": round(centre.imag), "name": states[state]}
        for state, centre in centres.items()
    ]

    moves = [
        (source, target)
        for source in shown
        for target in shown
        if source != target and counts[source, target]
    ]
    moves.sort(key=lambda move: -counts[move])
    highest_rate = max((rates[move] for move in moves), default=0)
    arrows = [
        _arrow(
            centres[source],
            centres[target],
            rates[source, target] / highest_rate,
            labels[source, target],
        )
        for source, target in moves[:_MOST_ARROWS]
    ]
    all_moves = np.count_nonzero(counts) - np.count_nonzero(counts.diagonal())
    return {
        "nodes": nodes,
        "arrows": arrows,
        "height": 2 * (radius_y + _MARGIN_Y),
        "left_out": all_moves - len(arrows),
    }


def _vertical_radius(nodes: int) -> int:
    """Two states lie on a line, and more need a taller ring."""
    if nodes <= 2:
        return 0
    return 130 if nodes <= 4 else 190


def _arrow(source: complex, target: complex, relative_rate: float, label: str) -> dict[str, Any]:
    curve = curve_between(source, target, _ARROW_BEND, _ARROW_CLEARANCE)
    # The label is 0.4 of the way along the curve, so that those of crossing arrows do not meet.
    label_at = 0.36 * curve.start + 0.48 * curve.control + 0.16 * curve.end
    return {
        "path": curve.path,
        "width": round(1 + 3 * relative_rate**0.5, 1),
        "x": round(label_at.real),
        "y": round(label_at.imag),
        "label": label,
    }
