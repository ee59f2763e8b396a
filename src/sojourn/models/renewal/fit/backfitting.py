"""Fitting a stick's shared odds to what its regression leaves unexplained in each period.

The moves that were made are counted exactly, but the regression is evaluated only on the drawn
rows. So every move gets a *rough* chance, from its duration, its anniversary and the shared odds,
and the rows say by what factor the regression's chances differ from the rough ones.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.time import Clock
from sojourn.models.renewal.anniversaries import LEVEL
from sojourn.models.renewal.fit.level import (
    Departures,
    mean_odds,
    with_lasting_level,
    without_recurring_batches,
)
from sojourn.models.renewal.fit.rows import Choices, Rows
from sojourn.models.renewal.moves import Moves
from sojourn.models.shared_odds import SharedOdds, Tally, backfit

# Neighbouring periods pool their rows until that factor rests on about so many.
_POOLED_ROWS = 100
# Imagined users, half of whom move, bound the step in a period where hardly a move was expected.
_IMAGINED_USERS = 0.4


@dataclass(frozen=True, eq=False)
class Backfitting:
    """One stick's moves by group and period. An *event* is the rarer of its two outcomes."""

    clock: Clock
    periods: Ints
    target_is_event: bool
    exposure: Floats
    """(groups + 1, periods) how many users faced the stick. The next two have the same shape."""
    events: Floats
    rough_chance: Floats
    """The mean chance of an event, by duration and anniversary alone."""
    cell: Ints
    """(rows,) the flat index of each drawn row in those arrays."""
    weight: Floats
    """(rows,)"""
    relative_risk: Floats
    """(rows,) each one's rough chance, over the mean of its cell."""
    pooled_periods: int
    """How many on each side of a period share their rows with it."""
    half_life: float
    """In periods, of the evidence on the mean level."""

    @classmethod
    def of(cls, moves: Moves, choices: Choices, rows: Rows, group: Ints, groups: int) -> Self:
        """`group` (users,) is each one's row in the table of shared odds, from 0 to `groups`."""
        entries, outcome, weight = choices.entries, choices.outcome, choices.weight
        target_is_event = bool(2 * weight @ outcome < weight.sum())
        events = weight * (outcome == target_is_event)
        kind = np.frexp(moves.duration[entries] ** 2)[1] * len(LEVEL) + moves.kind[entries]
        rough = (np.bincount(kind, events) + 1) / (
            np.bincount(kind, weight) + weight.sum() / events.sum()
        )
        periods = moves.periods[:-1]
        cell = group[moves.user[entries]] * len(periods) + moves.when[entries]
        shape = groups + 1, len(periods)
        exposure, event_counts, rough_events = (
            np.bincount(cell, values, np.prod(shape)).reshape(shape).astype(np.float64)
            for values in (weight, events, weight * rough[kind])
        )
        rough_chance = rough_events / np.maximum(exposure, 1e-12)
        is_thinned = len(rows.drawn) < len(entries)
        rows_a_period = len(rows.drawn) / exposure.any(axis=0).sum()
        return cls(
            moves.sequences.clock,
            periods,
            target_is_event,
            exposure,
            event_counts,
            rough_chance,
            cell[rows.drawn],
            rows.weight,
            rough[kind[rows.drawn]] / rough_chance.take(cell[rows.drawn]),
            int(_POOLED_ROWS / rows_a_period / 2) if is_thinned else 0,
            moves.terms.time_scales.reach / 2,
        )

    def offsets(self, shared: SharedOdds) -> Floats:
        """(rows,) the log odds that `shared` adds to each drawn row."""
        return shared.table(self.clock, self.periods).take(self.cell)

    def refit(self, shared: SharedOdds, chance: Floats) -> tuple[SharedOdds, Departures]:
        """Better odds, given the (rows,) chances of the target that the regression has with these.

        Their past leaves out the periods' own departures, which are returned beside them.
        """
        used = shared.table(self.clock, self.periods)
        tally = self._tally(used, chance)
        imagined = np.zeros_like(used)
        imagined[-1] = _IMAGINED_USERS * self.exposure.any(axis=0)
        damped = Tally(
            tally.actual + imagined / 2,
            tally.expected + imagined / 2,
            tally.variance + imagined / 4,
        )
        shared = backfit(shared, used[-1], damped, int(self.periods[0]), self.clock)
        observed = self.exposure.sum(axis=0)[-len(shared.series.past) :] > 0
        departures = Departures.of(shared.series, observed, self._sign)
        series = without_recurring_batches(shared.series, departures, self._sign)
        return shared.model_copy(update={"series": series}), departures

    def settle(self, shared: SharedOdds, departures: Departures, chance: Floats) -> SharedOdds:
        """The result of the last `refit`, with a level that suits the final regression."""
        series = shared.series
        expected = self._tally(shared.table(self.clock, self.periods), chance).expected
        if not self.target_is_event:
            expected = self.exposure - expected
        exposure, events, expected = (
            sums.sum(axis=0)[-len(series.past) :] for sums in (self.exposure, self.events, expected)
        )
        if not exposure.any():
            return shared
        # The mean is measured from the series' own average, which is what little evidence leaves.
        average = float(np.average(departures.smooth, weights=exposure))
        expected *= np.exp(self._sign * (average - np.array(series.past)))
        mean = average + self._sign * mean_odds(events, expected, self.half_life)
        series = with_lasting_level(series, departures, exposure, mean)
        return shared.model_copy(update={"series": series})

    @property
    def _sign(self) -> int:
        return 1 if self.target_is_event else -1

    def _tally(self, shared_odds: Floats, chance: Floats) -> Tally:
        if not self.target_is_event:
            shared_odds, chance = -shared_odds, 1 - chance
        usual = np.average(shared_odds, weights=self.exposure)
        odds = self.rough_chance / (1 - self.rough_chance) * np.exp(shared_odds - usual)
        rough_chance = odds / (1 + odds)
        rough = self.relative_risk * rough_chance.take(self.cell)
        expected = self.exposure * np.minimum(rough_chance * self._ratio(chance, rough), 1)
        variance = expected * self._ratio(chance * (1 - chance), chance)
        variance = np.minimum(
            variance, expected * (1 - expected / np.maximum(self.exposure, 1e-12))
        )
        if self.target_is_event:
            return Tally(self.events, expected, variance)
        return Tally(self.exposure - self.events, self.exposure - expected, variance)

    def _ratio(self, above: Floats, below: Floats) -> Floats:
        """(groups + 1, periods): the ratio of two sums over rows, as a period's times a group's."""
        group, period = np.divmod(self.cell, len(self.periods))
        above, below = self.weight * above, self.weight * below
        # An average row stands in for a group that has none, and a trace of one for a period.
        trace = 1e-3
        by_period = (self._around(period, above) + trace * above.mean()) / (
            self._around(period, below) + trace * below.mean()
        )
        groups = len(self.exposure)
        by_group = (np.bincount(group, above, groups) + above.mean()) / (
            np.bincount(group, below * by_period[period], groups) + above.mean()
        )
        return np.outer(by_group, by_period)

    def _around(self, period: Ints, values: Floats) -> Floats:
        """(periods,) the sum of the rows' values in each period and its pooled neighbours."""
        reach, count = self.pooled_periods, len(self.periods)
        sums = np.convolve(np.bincount(period, values, count), np.ones(2 * reach + 1))
        return sums[reach : reach + count]
