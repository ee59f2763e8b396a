"""The geometry of the page's pictures. Its template draws them, as SVG that needs no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.core.arrays import Array, Floats
from sojourn.sessions.cohorts import round_step

LEFT, RIGHT, TOP, BOTTOM = 56, 448, 10, 190
_MOST_NODES, _MOST_ARROWS = 8, 20


@dataclass(frozen=True)
class Chart:
    """Points are SVG coordinates."""

    title: str
    actual: str
    forecast: str
    existing: str
    band: str
    now: float
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(
    title: str,
    labels: Sequence[str],
    actual: Floats,
    ahead: dict[str, Floats],
    at: Array | None = None,
) -> Chart:
    """`labels` name the actual points, then those `ahead`: expected, existing, low and high."""
    at = np.arange(len(labels)) if at is None else at
    x = np.interp(at, [at[0], at[-1]], [LEFT, RIGHT])
    values = np.concatenate([actual, *ahead.values(), [0]])
    step = round_step(max(np.ptp(values), 1) / 5)
    ticks = (
        np.arange(math.floor(values.min() / step), math.ceil(values.max() / step + 1e-9) + 1) * step
    )

    def height(values: Floats) -> Floats:
        return np.interp(values, ticks[[0, -1]], [BOTTOM, TOP])

    def points(across: Floats, values: Floats) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, height(values), strict=True))

    joined = x[len(actual) - 1 :]
    lines = {name: np.append(actual[-1], it) for name, it in ahead.items()}
    band = points(np.append(joined, joined[::-1]), np.append(lines["low"], lines["high"][::-1]))
    marks = np.unique(np.linspace(0, len(x) - 1, 4).round().astype(int))
    return Chart(
        title,
        points(x[: len(actual)], actual),
        points(joined, lines["expected"]),
        points(joined, lines["existing"]),
        band,
        round(float(joined[0]), 1),
        [(round(float(x[mark]), 1), labels[mark]) for mark in marks],
        [(round(y, 1), _short(tick)) for y, tick in zip(height(ticks), ticks, strict=True)],
    )


def _short(number: float) -> str:
    size, unit = next(
        (it for it in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(number) >= it[0]), (1, "")
    )
    return f"{number / size:.4g}{unit}"


def diagram(states: Sequence[str], counts: Floats, rates: Floats, labels: Array) -> dict[str, Any]:
    """The busiest states on a ring, and the commonest moves between them."""
    shown = np.sort(
        np.argsort(-(counts.sum(axis=0) + counts.sum(axis=1)), kind="stable")[:_MOST_NODES]
    )
    angle = np.pi + 2 * np.pi * np.arange(len(shown)) / len(shown)
    tall = 0 if len(shown) < 3 else 130 if len(shown) < 5 else 190
    place = dict(
        zip(shown, 330 + 240 * np.cos(angle) + 1j * (tall + 70 + tall * np.sin(angle)), strict=True)
    )
    moves = [(a, b) for a in shown for b in shown if a != b and counts[a, b]]
    arrows = []
    for source, target in sorted(moves, key=lambda move: -counts[move])[:_MOST_ARROWS]:
        start, end = place[source], place[target]
        bend = (start + end) / 2 - 44j * (end - start) / abs(end - start)
        start, end = (it + 46 * (bend - it) / abs(bend - it) for it in (start, end))
        label = 0.36 * start + 0.48 * bend + 0.16 * end
        arrows.append(
            {
                "path": "M{} Q{} {}".format(
                    *(f"{it.real:.0f},{it.imag:.0f}" for it in (start, bend, end))
                ),
                "width": round(
                    1 + 3 * (rates[source, target] / max(rates[it] for it in moves)) ** 0.5, 1
                ),
                "x": round(label.real),
                "y": round(label.imag),
                "label": labels[source, target],
            }
        )
    nodes = [
        {"x": round(at.real), "y": round(at.imag), "name": states[it]} for it, at in place.items()
    ]
    left_out = np.count_nonzero(counts) - np.count_nonzero(counts.diagonal()) - len(arrows)
    return {"nodes": nodes, "arrows": arrows, "height": 2 * tall + 140, "left_out": left_out}
