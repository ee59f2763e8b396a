"""Forecasts against what happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints

BINS = 10
# So that one move that a model ruled out does not make its score infinite.
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True, eq=False)
class Graded:
    """Sums over the users known at a cut-off, by horizon."""

    log_loss: Floats
    brier: Floats
    expected: Floats
    """(horizons, states)"""
    variance: Floats
    actual: Floats
    bins: Floats
    """(horizons, BINS, 3): forecasts of a retained state by size: their count, sum and hits."""

    @classmethod
    def of(cls, probability: Floats, outcome: Ints, retained: Bools) -> Self:
        """`probability` is (users, horizons, states), and `outcome` (users, horizons)."""
        _, steps, states = probability.shape
        right = np.take_along_axis(probability, outcome[..., None], axis=2)[..., 0]
        expected, squares = (
            np.einsum("uhs->hs", probability),
            np.einsum("uhs,uhs->hs", probability, probability),
        )
        step, bins = np.arange(steps), np.zeros((3, steps * BINS))
        for state in np.flatnonzero(retained):
            chance = probability[:, :, state]
            cell = (np.minimum(chance * BINS, BINS - 1).astype(np.int64) + BINS * step).ravel()
            for sums, values in zip(
                bins, (None, chance.ravel(), (outcome == state).ravel()), strict=True
            ):
                sums += np.bincount(cell, values, len(sums))
        return cls(
            -np.log(np.maximum(right, _LEAST_PROBABILITY)).sum(axis=0),
            (squares.sum(axis=1) - 2 * right.sum(axis=0) + len(right)) / 2,
            expected,
            np.maximum(expected - squares, 0),
            np.bincount((outcome + states * step).ravel(), minlength=expected.size).reshape(
                steps, -1
            )
            * 1.0,
            bins.T.reshape(steps, BINS, 3),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + it for name, it in vars(other).items()))


@dataclass(frozen=True, eq=False)
class Trial:
    """One method at one cut-off. Totals are (horizons, states), and count new users too."""

    method: str
    cutoff: int
    actual: Floats
    total: Floats | None = None
    interval: tuple[Floats, Floats] | None = None
    graded: Graded | None = None


def score(trials: Sequence[Trial], retained: Bools, step: int | None = None) -> dict[str, Any]:
    """One method's scores on the retained states, at one horizon (from 0) or over all."""
    part = slice(None) if step is None else slice(step, step + 1)

    def cells(arrays: Sequence[Floats]) -> Floats:
        return np.concatenate([np.empty(0), *(it[part][:, retained].ravel() for it in arrays)])

    def error(forecasts: Sequence[Floats], actuals: Sequence[Floats]) -> float | None:
        actual = cells(actuals)
        return (
            float(np.abs(cells(forecasts) - actual).sum() / max(actual.sum(), 1))
            if forecasts
            else None
        )

    graded = [it.graded for it in trials if it.graded]
    totals = [(it.total, it.actual) for it in trials if it.total is not None]
    covered = [
        (it.interval[0] <= it.actual + 1e-9) & (it.actual <= it.interval[1] + 1e-9)
        for it in trials
        if it.interval
    ]
    record: dict[str, Any] = dict.fromkeys(["log_loss", "brier", "calibration_error"])
    if users := sum(it.actual[part].sum() for it in graded):
        count, forecast, hits = sum(it.bins[part].sum(axis=0) for it in graded).T  # type: ignore[union-attr]
        record = {
            "log_loss": float(sum(it.log_loss[part].sum() for it in graded) / users),
            "brier": float(sum(it.brier[part].sum() for it in graded) / users),
            "calibration_error": float(np.abs(forecast - hits).sum() / max(count.sum(), 1)),
        }
    return record | {
        "existing_error": error([it.expected for it in graded], [it.actual for it in graded]),
        "total_error": error([total for total, _ in totals], [actual for _, actual in totals]),
        "coverage": float(cells(covered).mean()) if covered else None,  # type: ignore[arg-type]
    }


def by_method(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    methods: dict[str, list[Trial]] = {}
    for trial in trials:
        methods.setdefault(trial.method, []).append(trial)
    return methods
