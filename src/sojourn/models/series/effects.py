"""The calendar's effects on a series: which terms it can show, and their coefficients."""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sojourn.core.arrays import Floats, Ints
from sojourn.models.calendar import YEAR_END, Calendar
from sojourn.models.series.robust import running_median

# Until a pattern has come twice, nothing tells it from a change of level.
_LEAST_DAYS, _LEAST_YEARS = 14, 1.9
# Prior deviations. Weekly and yearly patterns are averaged over several, by their evidence.
_WEEKDAY_SIZES, _SEASON_SIZES = (0.03, 0.15, 1.0), (0.001, 0.03, 0.1, 0.3)
_DEVIATIONS = {"date": 1.0, "holiday": 0.7, "event": 1.5}
_YEAR_END_DEVIATION = 0.3
# A date recurs if its years together, and each of the last two, depart by so many deviations.
_DATE_TOGETHER, _DATE_EACH, _DATE_MOST, _DATE_YEARS = 3.2, 1.5, 4.0, 4
# Of its last two departures, the smaller is at least this share of the larger. Otherwise a one-off
# batch would recur whenever chance had nudged the same date a year before.
_DATE_LIKENESS = 1 / 3
# A month recurs if each of its last few edges is a step of so many deviations, and of this size.
_MONTH_EDGES, _MONTH_DEVIATIONS, _MONTH_STEP = 3, 4.0, 0.2


def known_terms(calendar: Calendar, periods: Ints) -> list[str]:
    """The terms that a series over these periods is long enough to show."""
    names = calendar.occasions(periods)
    if len(periods) >= _LEAST_DAYS:
        names += calendar.weekdays()
    if len(periods) >= _LEAST_YEARS * calendar.periods_per_year:
        names += calendar.seasons()
    if calendar.clock.period in ("day", "week"):
        names += calendar.happening(YEAR_END, periods)
    return names


def recurring_months(values: Floats, noise: Floats, calendar: Calendar, periods: Ints) -> list[str]:
    """The terms of the months that a daily series steps into and out of again each year.

    Harmonics are too smooth for these, so their edges would pass for jumps of the level.
    """
    if calendar.clock.period != "day" or len(periods) < _LEAST_YEARS * calendar.periods_per_year:
        return []
    weeks = sliding_window_view(np.where(np.isfinite(noise), values, np.nan), 7).mean(axis=1)
    # The change from the week before each day to the week that it begins, or 0 if unknown.
    steps = np.pad(np.nan_to_num(weeks[7:] - weeks[:-7]), (7, 6))
    least = max(_MONTH_DEVIATIONS * 1.48 * np.median(np.abs(steps)), _MONTH_STEP)
    names, months = [f"month {month}" for month in range(1, 13)], []
    for name, column in zip(names, calendar.columns(names, periods), strict=True):
        edges = np.diff(column, prepend=column[0])
        rises = (steps * edges)[steps * edges != 0][-_MONTH_EDGES:]
        if len(rises) == _MONTH_EDGES and max(rises.min(), -rises.max()) > least:
            months.append(name)
    return months


def recurring_dates(values: Floats, noise: Floats, calendar: Calendar, periods: Ints) -> list[str]:
    """The terms of the dates on which the series departed the same way in each recent year."""
    year, observed = calendar.periods_per_year, np.isfinite(noise)
    if calendar.clock.period not in ("day", "week") or observed.sum() <= year:
        return []
    width = 29 if calendar.clock.period == "day" else 9
    departure = (values - running_median(values, observed, width)) * observed
    typical = 1.48 * np.median(np.abs(departure[observed]))
    deviations = departure / np.sqrt(np.maximum(noise, typical**2) + 1e-9)

    last_year = np.arange(len(periods) - round(year), len(periods))
    entry = calendar.same_date_before(periods[last_year], _DATE_YEARS) - periods[0]
    by_year = np.where(entry >= 0, deviations[entry.clip(0)].clip(-_DATE_MOST, _DATE_MOST), 0)
    total, years = by_year.sum(axis=0), (entry >= 0).sum(axis=0)
    is_large = np.abs(total) > _DATE_TOGETHER * np.sqrt(years)
    is_steady = (by_year[:2] * np.sign(total)).min(axis=0) > _DATE_EACH
    sizes = np.abs(departure[entry[:2].clip(0)])
    is_alike = sizes.min(axis=0) >= _DATE_LIKENESS * sizes.max(axis=0)
    return calendar.dates(periods[last_year[is_large & is_steady & is_alike]])


def fit_effects(
    names: list[str], information: Floats, evidence: Floats, calendar: Calendar
) -> Floats:
    """The posterior mean of the terms' coefficients, from their regression's normal equations."""
    kinds = [name.split()[0] for name in names]
    is_weekday, is_season = np.isin(kinds, ["weekday"]), np.isin(kinds, ["cos", "sin"])
    deviations = np.array([_prior_deviation(name, calendar) for name in names])
    fits, scores = [], []
    for weekday_size, season_size in product(
        _WEEKDAY_SIZES if is_weekday.any() else [1], _SEASON_SIZES if is_season.any() else [1]
    ):
        scale = deviations * np.select([is_weekday, is_season], [weekday_size, season_size], 1)
        precision = information * np.outer(scale, scale) + np.eye(len(names))
        fits.append(scale * np.linalg.solve(precision, scale * evidence))
        scores.append((fits[-1] @ evidence - np.linalg.slogdet(precision)[1]) / 2)
    chances = np.exp(np.array(scores) - max(scores))
    return chances @ np.array(fits) / chances.sum()


def _prior_deviation(name: str, calendar: Calendar) -> float:
    kind, _, which = name.partition(" ")
    if kind in ("cos", "sin"):
        return int(which) ** -0.5
    if name in YEAR_END:
        return _YEAR_END_DEVIATION
    # A date stands for its whole week, of which its column is a seventh.
    days = 7 if kind == "date" and calendar.clock.period == "week" else 1
    return days * _DEVIATIONS.get(kind, 1.0)
