"""How many users will sign up."""

from itertools import product

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.sections import PERIODS_PER_YEAR
from sojourn.core.time import Clock
from sojourn.models.calendar import months_of, shows_seasons, shows_weekdays

_SMOOTHINGS = np.array(list(product([0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0], [0, 0.05, 0.2]))).T
_DAMPING = 0.9
_MOST_PERIODS = 1_500


def forecast_signups(signups: Floats, periods: Ints, clock: Clock) -> tuple[Floats, Floats]:
    """The mean of each coming period's signups, and the deviation of its rate as a share of that.

    `signups` covers the first of `periods`, and the rest are forecast. The model is a seasonal
    pattern times a smoothed level with a damped trend, whose errors are those it made in the past.
    """
    skipped = max(0, len(signups) - _MOST_PERIODS)
    signups, periods = signups[skipped:], periods[skipped:]
    season = _season(signups, periods, clock)
    steps = len(periods) - len(signups)
    # A log's first period also holds everyone who came before it.
    start = min(1, len(signups) - 1)
    plain = (signups / season[: len(signups)])[start:]
    level, trend = _smooth(plain)
    ahead = np.cumsum(_DAMPING ** np.arange(1, steps + 1))

    # What matters to a total is the sum of the signups up to it.
    spans = np.unique(np.geomspace(1, max(1, min(steps, len(plain) // 2)), 4).astype(int))
    sums, losses, errors = np.append(0, np.cumsum(plain)), [], []
    for span in spans[spans < len(plain)]:
        actual = (sums[span + 1 :] - sums[1:-span])[:, None]
        guess = np.maximum(level[:-span] * span + trend[:-span] * ahead[:span].sum(), 0)
        weight = 0.5 ** (np.arange(len(actual))[::-1] / max(6, len(actual) / 3))
        losses.append(np.average((actual**0.5 - guess**0.5) ** 2, 0, weight) / span)
        errors.append(np.average(np.log((actual + 1) / (guess + 1)) ** 2, 0, weight))
    best = int(np.argmin(np.sum(losses, axis=0))) if losses else -3
    mean = np.maximum(level[-1, best] + trend[-1, best] * ahead, 0) * season[len(signups) :]
    variance = (
        np.interp(np.arange(1, steps + 1), spans, np.array(errors)[:, best]) if errors else 0.25
    )
    # Few periods show little of how a rate can change.
    return mean, np.sqrt(np.minimum(variance + 0.25 / len(plain), 1)) * np.ones(steps)


def _smooth(values: Floats) -> tuple[Floats, Floats]:
    """(periods, smoothings) each: the level and the trend after each period."""
    quick, trending = _SMOOTHINGS
    level, trend = np.zeros((2, len(values), len(quick)))
    level[0] = values[0]
    for at in range(1, len(values)):
        guess, gain = level[at - 1] + _DAMPING * trend[at - 1], np.maximum(quick, 1 / (at + 1))
        level[at] = guess + gain * (values[at] - guess)
        trend[at] = _DAMPING * trend[at - 1] + trending * gain * (values[at] - guess)
    return level, trend


def _season(signups: Floats, periods: Ints, clock: Clock) -> Floats:
    """A factor for each period, from the weekdays and months whose pattern has repeated."""
    effect, logs = np.zeros(len(periods)), np.log(signups + 0.5)
    if shows_weekdays(clock, len(logs)):
        effect += _repeating(logs, periods % 7, periods // 7, 3.5)
    if shows_seasons(clock, len(logs)):
        month, year = months_of(clock, periods), PERIODS_PER_YEAR[str(clock.period)]
        effect += _repeating(logs - effect[: len(logs)], month % 12, month // 12, year / 2)
    return np.exp(effect)


def _repeating(logs: Floats, phase: Ints, cycle: Ints, width: float) -> Floats:
    """The mean departure from a local trend in each phase, shrunk as its cycles disagree."""
    offset = np.arange(1.0 - len(logs), len(logs))
    near = np.exp(-0.5 * np.minimum(np.abs(offset) / width, 20) ** 2)  # Never subnormal.
    s0, s1, s2 = (np.convolve(np.ones(len(logs)), near * offset**it, "valid") for it in range(3))
    t0, t1 = (np.convolve(logs, near * offset**it, "valid") for it in range(2))
    residual = logs - (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)

    cell = (cycle - cycle[0])[: len(logs)] * 12 + phase[: len(logs)]
    size = (cell.max() // 12 + 1) * 12
    count, total = (np.bincount(cell, it, size).reshape(-1, 12) for it in (None, residual))
    seen, cells = count > 0, total / np.maximum(count, 1)
    cycles = seen.sum(axis=0)
    mean = cells.sum(axis=0) / np.maximum(cycles, 1)
    spread = (seen * (cells - mean) ** 2).sum(axis=0) / np.maximum(cycles - 1, 1)
    noise = np.maximum(spread, np.median(spread[cycles > 1])) / np.maximum(cycles, 1)
    mean -= np.median(mean[cycles > 0])
    return ((cycles > 1) * mean * np.maximum(1 - 2 * noise / (mean**2 + 1e-12), 0))[phase]
