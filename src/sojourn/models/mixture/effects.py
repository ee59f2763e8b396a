"""A mixture's coefficients as records that a person can read, for model.json.

None stands for any number that is not finite.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.models.features import Encoding
from sojourn.models.mixture.layout import INTERCEPT, SCALE_LINE, WEIGHT_BLOCK, WEIGHT_LINE, Layout

Record = dict[str, Any]


def edge_effects(
    layout: Layout, encoding: Encoding, coefficients: Floats, errors: Floats
) -> Iterator[Record]:
    """Yield a record for each edge of one segment. Standard errors are by the delta method.

    `coefficients` and `errors` are that segment's part of the arrays in `MixtureModel`.
    """
    graph = layout.graph
    means, spreads = layout.moments(coefficients[..., :1], np.ones((1, 1)))
    coefficients = layout.readable(coefficients)
    stick_left = np.ones(len(graph.states))
    for edge, (source, target) in enumerate(graph.edges):
        level = (layout.block[edge], layout.line[edge])
        log_spread = (layout.block[edge], SCALE_LINE)
        mean = means[edge, 0]
        spread = np.exp(coefficients[log_spread][INTERCEPT])
        with np.errstate(divide="ignore", invalid="ignore"):
            edge_spread = spreads[edge, 0] if np.isfinite(spread) else np.nan
            if graph.continuous:
                slope = mean
                details = {"alpha": 1 / edge_spread, "beta": 1 / (edge_spread * mean)}
            else:
                slope = mean * (1 - mean)
                details = {"alpha": mean / edge_spread, "beta": (1 - mean) / edge_spread}
                details["probability"] = stick_left[source] * mean
                stick_left[source] *= 1 - mean
        numbers = {
            "mean": mean,
            "mean_error": slope * errors[level][INTERCEPT],
            "spread": spread,
            "spread_error": spread * errors[log_spread][INTERCEPT],
        }
        lines = {"ratio": level, "spread_ratio": log_spread}
        yield (
            {"source": graph.states[source], "target": graph.states[target]}
            | _json_numbers(numbers | details)
            | {"features": _ratios(encoding, coefficients, errors, lines)}
        )


def segment_effects(
    encoding: Encoding, coefficients: Floats, errors: Floats, shares: Floats
) -> list[Record]:
    """Return a record for each segment. Its ratios are of its odds against the first segment."""
    lines = {"ratio": (WEIGHT_BLOCK, WEIGHT_LINE)}
    records = []
    for segment, share in enumerate(shares.tolist()):
        features = []
        if segment > 0:
            features = _ratios(encoding, coefficients[segment], errors[segment], lines)
        records.append({"segment": segment, "share": share, "features": features})
    return records


def _ratios(
    encoding: Encoding, coefficients: Floats, errors: Floats, lines: dict[str, tuple[int, int]]
) -> list[Record]:
    """Return a record for each contrast, with a ratio for each named (block, line) in `lines`."""
    records = []
    for column, (feature, change, step) in enumerate(encoding.contrasts, start=1):
        numbers = {}
        for name, line in lines.items():
            with np.errstate(over="ignore"):
                numbers[name] = np.exp(step * coefficients[line][column])
                numbers[f"{name}_error"] = numbers[name] * step * errors[line][column]
        records.append({"feature": feature, "change": change} | _json_numbers(numbers))
    return records


def _json_numbers(numbers: dict[str, Any]) -> Record:
    return {name: float(value) if np.isfinite(value) else None for name, value in numbers.items()}
