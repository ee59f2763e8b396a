"""How many users will sign up, in all and in each group, and which past signups were a spike."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.models.calendar import Calendar
from sojourn.models.series import Kind, SeriesFit, fit_series, running_median

_SIGNUPS = Kind(scale=0.2, has_slope=True, reversion=0.7)
# A spike is at least this many times the usual signups, and so many deviations above them.
_SPIKE_RATIO, _SPIKE_DEVIATIONS = 1.6, 4.0
# A spike under way loses this share of its excess over as many periods as it has lasted, at first.
_SPIKE_FADING = 1.5
# A rise that lasts longer than this many periods is a new level.
_LONGEST_SPIKE = {"day": 35, "week": 5, "month": 2}
_MOST_SPIKES_NAMED = 5
# A spike's first two periods rise by at least this share of the threshold.
_ABRUPT = 0.7
# A normal deviation over the median absolute departure, and chi-squared's 95% point for a week.
_DEVIATIONS_PER_MEDIAN, _CHANCE_MISFIT = 1.48, 12
_SMALL_COUNT_BIAS = 0.3
# The half-lives, in paces, of the mixes of groups that are averaged, and a weekday's prior signups.
_MIX_HALF_LIVES, _MIX_MEMORY, _WEEKDAY_PRIOR = (1, 2, 4, 8, 16, 32, 128), 400, 60


class Spike(NamedTuple):
    """A run of periods with far more signups than those around it, which began abruptly."""

    start: int
    end: int
    """The period after its last."""
    signups: float
    usual: float
    """The signups that its periods would have had without it."""

    def periods(self, among: Ints) -> Bools:
        """Whether each of some periods is in it."""
        return (self.start <= among) & (among < self.end)


@dataclass(frozen=True, eq=False)
class Signups:
    """The signups of each period of a log, and the series that they follow outside spikes."""

    counts: Floats
    periods: Ints
    calendar: Calendar
    spikes: list[Spike]
    is_typical: Bools
    """Whether each period counts toward the baseline."""
    fit: SeriesFit

    @classmethod
    def of(
        cls, counts: Floats, first: int, calendar: Calendar, unobserved: Ints | tuple[int, ...]
    ) -> Self:
        """`counts` begin in the period `first`, and say nothing in the `unobserved` ones."""
        periods = first + np.arange(len(counts))
        is_typical = ~np.isin(periods, unobserved)
        # The log's first period also holds everyone who came before it, and the one after an outage
        # those who came during it.
        is_swollen = np.append(True, ~is_typical[:-1])
        if (is_typical & ~is_swollen).any():
            is_typical &= ~is_swollen
        fit = _fit(counts, first, calendar, is_typical)
        effects = calendar.effect(fit.series.effects, periods)
        spikes = _find_spikes(counts, periods, effects, is_typical, calendar)
        if spikes:
            is_typical &= ~np.any([spike.periods(periods) for spike in spikes], axis=0)
            fit = _fit(counts, first, calendar, is_typical)
        return cls(counts, periods, calendar, spikes, is_typical, fit)

    def forecast(self, steps: int) -> tuple[Floats, Floats, Floats]:
        """(steps,) thrice: the signups expected, and two deviations of their logarithm.

        The first is of an error that lasts from period to period, and the second of each one's own.
        """
        ahead = self.periods[-1] + 1 + np.arange(steps)
        lasting = self.fit.lasting_variance(steps)
        smoothed = np.exp(np.minimum(self.fit.series.at(self.calendar, ahead), 40))
        # The second factor makes up for the logarithm of a small count being too low on average.
        expected = np.maximum(smoothed - 0.5, 0) * np.exp(_SMALL_COUNT_BIAS / (1 + smoothed))
        going_on = self._rest_of_spike(steps)
        lasting = lasting + (going_on / (expected + going_on + 1e-9)) ** 2
        noise = np.full(steps, np.sqrt(self.fit.noise_variance))
        return expected + going_on, np.sqrt(lasting), noise

    def _rest_of_spike(self, steps: int) -> Floats:
        """(steps,) the excess signups of a spike under way, which lasts a little less again."""
        if not self.spikes or self.spikes[-1].end <= self.periods[-1]:
            return np.zeros(steps)
        spike = self.spikes[-1]
        length = spike.end - spike.start
        excess = min((spike.signups - spike.usual) / length, self.counts[-1])
        return excess * max(1 - _SPIKE_FADING / length, 0) ** (1 + np.arange(steps))

    def notes(self) -> list[str]:
        """Sentences on the latest spikes, and on the calendar's effects."""
        latest = self.spikes[-_MOST_SPIKES_NAMED:]
        names = self.calendar.clock.names(np.array([spike.start for spike in latest], np.int64))
        spikes = [
            f"Signups had a spike from {name}: "
            f"{spike.signups:,.0f} where {spike.usual:,.0f} were usual. "
            "The forecast does not expect it again."
            for name, spike in zip(names, latest, strict=True)
        ]
        unseen = [
            f"The log has no earlier event named {name!r}, so the forecast gives it no effect."
            for name in dict.fromkeys(event.name for event in self.calendar.declared.events)
            if f"event {name}" not in self.fit.series.effects
        ]
        return spikes + self.fit.series.describe("signups") + unseen

    def shares(self, by_group: Floats, steps: int) -> Floats:
        """(groups, steps): each group's share of signups, from its (groups, periods) counts."""
        counts = (by_group * self.is_typical)[:, -_MIX_MEMORY:]
        if not counts.any():
            counts = by_group[:, -_MIX_MEMORY:] + 1e-9
        shares = np.tile(_recent_mix(counts, self.calendar.pace)[:, None], steps)
        if self.calendar.weekdays():
            is_weekday = self.periods[-_MIX_MEMORY:] % 7 == np.arange(7)[:, None]
            actual = counts @ is_weekday.T
            expected = np.outer(actual.sum(axis=1), actual.sum(axis=0)) / actual.sum()
            ratio = (actual + _WEEKDAY_PRIOR) / (expected + _WEEKDAY_PRIOR)
            # Differences between groups that chance could explain are left out.
            misfit = ((actual - expected) ** 2 / (expected + 1e-9)).sum(axis=1, keepdims=True)
            ratio = 1 + (ratio - 1) * np.maximum(1 - _CHANCE_MISFIT / (misfit + 1e-9), 0)
            shares *= ratio.take(self.periods[-1] + 1 + np.arange(steps), axis=1, mode="wrap")
        shares /= shares.sum(axis=0)
        if (going_on := self._rest_of_spike(steps)).any():
            # The rest of a spike goes to the groups that have had its excess so far.
            spike = self.spikes[-1]
            brought = by_group[:, spike.periods(self.periods)].sum(axis=1)
            excess = np.maximum(brought - spike.usual * shares[:, 0], 1e-9)
            shares += (
                (excess[:, None] / excess.sum() - shares)
                * going_on
                / self.forecast(steps)[0].clip(1e-9)
            )
        return shares


def _fit(counts: Floats, first: int, calendar: Calendar, is_typical: Bools) -> SeriesFit:
    """The noise of a logarithm is that of a Poisson count at the rate of the periods around it."""
    noise = np.full(len(counts), np.inf)
    if is_typical.any():
        rate = np.convolve(np.pad(counts[is_typical], 2, "edge"), np.ones(5) / 5, "valid")
        noise[is_typical] = 1 / (rate + 0.7)
    return fit_series(np.log(counts + 0.5), noise, first, calendar, _SIGNUPS)


def _find_spikes(
    counts: Floats, periods: Ints, effects: Floats, is_typical: Bools, calendar: Calendar
) -> list[Spike]:
    """`effects` are the calendar's on log signups: what recurs or was declared is no spike."""
    longest = _LONGEST_SPIKE.get(str(calendar.clock.period), 1)
    if is_typical.sum() < 5:
        return []
    plain = np.log(counts + 0.5) - effects
    baseline = running_median(plain, is_typical, max(2 * longest + 1, 7))
    usual, excess = np.exp(baseline + effects), (plain - baseline) * is_typical
    typical_excess = _DEVIATIONS_PER_MEDIAN * np.median(np.abs(excess[is_typical]))
    typical_change = _DEVIATIONS_PER_MEDIAN / 2**0.5 * np.median(np.abs(np.diff(plain[is_typical])))
    deviation = np.maximum(max(typical_excess, typical_change), (usual + 1) ** -0.5)
    threshold = np.maximum(_SPIKE_DEVIATIONS * deviation, np.log(_SPIKE_RATIO))

    spikes = []
    edges = np.flatnonzero(np.diff(excess > threshold / 2, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2):
        run = slice(start, end)
        is_high = excess[run].max() > threshold[run].max()
        is_abrupt = (
            start > 1
            and plain[start : start + 2].max() - plain[start - 1] > _ABRUPT * threshold[start]
        )
        is_short = end - start <= min(longest, is_typical[:start].sum() / 2)
        if is_high and is_abrupt and is_short:
            first = int(periods[start])
            spikes.append(
                Spike(first, first + int(end - start), counts[run].sum(), usual[run].sum())
            )
    return spikes


def _recent_mix(counts: Floats, pace: float) -> Floats:
    """(groups,) shares by faded counts, averaged over memories by how well each forecasts."""
    fading = 0.5 ** (1 / (pace * np.array(_MIX_HALF_LIVES)[:, None]))
    faded, scores = np.zeros((len(fading), len(counts))), np.zeros(len(fading))
    for period_counts in counts.T:
        smoothed = faded + 0.1
        scores += np.log(smoothed / smoothed.sum(axis=1, keepdims=True)) @ period_counts
        if period_counts.any():
            faded = faded * fading + period_counts
    chances = np.exp(scores - scores.max())
    mix = chances @ (faded / faded.sum(axis=1, keepdims=True))
    return mix / mix.sum()
