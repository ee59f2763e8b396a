"""Coefficients in terms that a person can read. None stands for whatever is not finite."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.models.features import Encoding
from sojourn.models.mixture.layout import Layout

Record = dict[str, Any]


def edge_effects(
    layout: Layout, encoding: Encoding, coefficients: Floats, errors: Floats
) -> Iterator[Record]:
    """A record for each edge of one segment. Standard errors are by the delta method."""
    graph = layout.graph
    means, spreads = layout.moments(coefficients[..., :1], np.ones((1, 1)))
    coefficients = layout.readable(coefficients)
    left = np.ones(len(graph.states))
    for edge, (source, target) in enumerate(graph.edges):
        level, log_spread = (layout.block[edge], layout.line[edge]), (layout.block[edge], 0)
        mean, spread = means[edge, 0], np.exp(coefficients[log_spread][0])
        with np.errstate(divide="ignore", invalid="ignore"):
            own = spreads[edge, 0] if np.isfinite(spread) else np.nan
            if graph.continuous:
                slope, details = mean, {"alpha": 1 / own, "beta": 1 / (own * mean)}
            else:
                slope, details = mean * (1 - mean), {"alpha": mean / own, "beta": (1 - mean) / own}
                details["probability"] = left[source] * mean
                left[source] *= 1 - mean
        numbers = {
            "mean": mean,
            "mean_error": slope * errors[level][0],
            "spread": spread,
            "spread_error": spread * errors[log_spread][0],
        }
        lines = {"ratio": level, "spread_ratio": log_spread}
        yield (
            {"source": graph.states[source], "target": graph.states[target]}
            | _plain(numbers | details)
            | {"features": _ratios(encoding, coefficients, errors, lines)}
        )


def segment_effects(
    encoding: Encoding, coefficients: Floats, errors: Floats, shares: Floats
) -> list[Record]:
    """The ratios are those of the odds of a segment against the first."""
    return [
        {
            "segment": segment,
            "share": share,
            "features": _ratios(
                encoding, coefficients[segment], errors[segment], {"ratio": (-1, 0)}
            )
            if segment
            else [],
        }
        for segment, share in enumerate(shares.tolist())
    ]


def _ratios(
    encoding: Encoding, coefficients: Floats, errors: Floats, lines: dict[str, tuple[int, int]]
) -> list[Record]:
    records = []
    for column, (feature, change, step) in enumerate(encoding.contrasts, start=1):
        numbers = {}
        for name, line in lines.items():
            with np.errstate(over="ignore"):
                numbers[name] = np.exp(step * coefficients[line][column])
                numbers[f"{name}_error"] = numbers[name] * step * errors[line][column]
        records.append({"feature": feature, "change": change} | _plain(numbers))
    return records


def _plain(numbers: dict[str, Any]) -> Record:
    return {name: float(value) if np.isfinite(value) else None for name, value in numbers.items()}
