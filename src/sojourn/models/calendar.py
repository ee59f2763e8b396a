"""The calendar: the one set of terms by which activity, states and signups vary with the date.

A *term* is a column over periods, known by its name, so that an effect learned on the past can be
laid on the future. Periods are numbered as the job's clock numbers them.

| Name | Value in a period |
|---|---|
| `weekday 0` to `weekday 6` | Whether it is that day, from Monday, less a seventh |
| `cos K`, `sin K` | The K-th harmonic of the year |
| `month 1` to `month 12` | Whether it is in that month |
| `date MM-DD` | The share of its days that are that date |
| `holiday COUNTRY NAME`, `holiday COUNTRY` | Likewise that holiday, or any of the country's |
| `event NAME` | The share of it that declared events of that name cover |
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints
from sojourn.core.sections import PERIODS_PER_YEAR, CalendarOptions, country_and_region
from sojourn.core.time import Clock

TERM_PATTERN = (
    r"^(weekday [0-6]|(cos|sin|month) [0-9]{1,2}|date [0-9]{2}-[0-9]{2}|(holiday|event) (?s:.+))$"
)
WEEKDAYS = [f"weekday {day}" for day in range(7)]
_MOST_HARMONICS = 6
_EPOCH_WEEKDAY = 3
# Nearly every business has unusual days here, so once is enough to learn them from.
YEAR_END = [f"date {day}" for day in ("12-24", "12-25", "12-26", "12-31", "01-01")]


@dataclass(frozen=True)
class Calendar:
    """A time axis, and what the job declares of its dates."""

    clock: Clock
    declared: CalendarOptions = field(default_factory=CalendarOptions)

    @property
    def periods_per_year(self) -> float:
        """On a numeric axis, which has no year, this is infinite."""
        return PERIODS_PER_YEAR.get(str(self.clock.period), np.inf)

    @property
    def pace(self) -> float:
        """How many periods count as a short while: one week, and more days but fewer months."""
        year = PERIODS_PER_YEAR.get(str(self.clock.period), PERIODS_PER_YEAR["week"])
        return (year / PERIODS_PER_YEAR["week"]) ** 0.5

    def weekdays(self) -> list[str]:
        """The terms of the weekly pattern. Only daily periods have one."""
        return WEEKDAYS if self.clock.period == "day" else []

    def seasons(self) -> list[str]:
        """The terms of the yearly pattern, slowest first: as many as the periods can show."""
        if np.isinf(self.periods_per_year):
            return []
        harmonics = int(min(self.periods_per_year // 2, _MOST_HARMONICS))
        return [f"{wave} {k}" for k in range(1, harmonics + 1) for wave in ("cos", "sin")]

    def occasions(self, periods: Ints) -> list[str]:
        """The terms of the declared holidays and events that fall in these consecutive periods."""
        names = [f"event {event.name}" for event in self.declared.events]
        if self.declared.holidays:
            names += self._holidays(periods)
        return self.happening(list(dict.fromkeys(names)), periods)

    def happening(self, names: Sequence[str], periods: Ints) -> list[str]:
        """Those of the terms that fall in any of these consecutive periods."""
        columns = self.columns(names, periods)
        return [name for name, column in zip(names, columns, strict=True) if column.any()]

    def dates(self, periods: Ints) -> list[str]:
        """The terms of the dates of some days, or of the middle days of some weeks."""
        days = self.middle_days(periods).astype(str).tolist()
        return list(dict.fromkeys(f"date {day[-5:]}" for day in days))

    def middle_days(self, periods: Ints) -> Array:
        """The fourth day of each week, and the first of any other period."""
        return self.clock.names(periods) + np.timedelta64(
            3 if self.clock.period == "week" else 0, "D"
        )

    def same_date_before(self, periods: Ints, years: int) -> Ints:
        """(years, periods): the day or week with each one's date, from no years before on."""
        day = self.middle_days(periods)
        month = day.astype("M8[M]")
        earlier = (month - np.arange(years).astype("m8[Y]")[:, None]).astype("M8[D]") + (
            day - month
        )
        days_back = (self.clock.names(periods) - earlier).astype(np.int64)
        return periods + -days_back // (7 if self.clock.period == "week" else 1)

    def columns(self, names: Sequence[str], periods: Ints) -> Floats:
        """(names, periods) values of some terms in consecutive periods."""
        columns = np.zeros((len(names), len(periods)))
        for column, name in zip(columns, names if len(periods) else (), strict=False):
            column[:] = self._column(name, periods)
        return columns

    def effect(self, coefficients: Mapping[str, float], periods: Ints) -> Floats:
        """(periods,) the sum of the terms, each times its coefficient."""
        values = np.array(list(coefficients.values()))
        return values @ self.columns(list(coefficients), periods)

    def _column(self, name: str, periods: Ints) -> Floats:
        kind, _, which = name.partition(" ")
        if kind == "weekday":
            return ((periods + _EPOCH_WEEKDAY) % 7 == int(which)) - 1 / 7
        if kind in ("cos", "sin"):
            angle = 2 * np.pi * (int(which) * periods / self.periods_per_year)
            return np.cos(angle) if kind == "cos" else np.sin(angle)
        if kind == "event":
            return self._event_share(which, periods)
        if not self.clock.timezone:
            return np.zeros(len(periods))
        if kind == "month":
            month_of = self.middle_days(periods).astype("M8[M]").astype(np.int64) % 12 + 1
            return (month_of == int(which)).astype(float)
        if kind == "date":
            month, day = map(int, which.split("-"))
            months = (12 * (self._years(periods) - 1970) + month - 1).astype("M8[M]")
            days = months.astype("M8[D]") + np.timedelta64(day - 1, "D")
            return self._share_of_days(days[days.astype("M8[M]") == months], periods)
        return self._share_of_days(self._holidays(periods).get(name, []), periods)

    def _edges(self, periods: Ints) -> Array:
        """The first day of each period, or its start on a numeric axis, and of the one after."""
        return self.clock.names(np.append(periods, periods[-1] + 1))

    def _years(self, periods: Ints) -> Ints:
        first, last = self._edges(periods[[0, -1]])[[0, -1]].astype("M8[Y]").astype(np.int64) + 1970
        return np.arange(first, last + 1)

    def _share_of_days(self, days: Sequence[object] | Array, periods: Ints) -> Floats:
        edges = self._edges(periods)
        before = np.unique(np.array(days, "M8[D]")).searchsorted(edges)
        return np.diff(before) / np.diff(edges).astype(np.int64)

    def _event_share(self, name: str, periods: Ints) -> Floats:
        edges, covered = self._edges(periods).astype(np.float64), np.zeros(len(periods))
        for event in self.declared.events:
            if event.name == name:
                covered += np.diff(edges.clip(*event.span))
        return np.minimum(covered / np.diff(edges), 1)

    def _holidays(self, periods: Ints) -> dict[str, list[object]]:
        years = self._years(periods)
        return _holidays_by_term(self.declared.holidays, int(years[0]), int(years[-1]))


@lru_cache(maxsize=16)
def _holidays_by_term(places: tuple[str, ...], first: int, last: int) -> dict[str, list[object]]:
    """The dates of each holiday's term, from the year `first` to the year `last`."""
    dates: dict[str, list[object]] = {}
    for place in places:
        import holidays

        country, region = country_and_region(place)
        # The names are keys of a saved model, so they must not follow the machine's language.
        known = holidays.country_holidays(country, region, range(first, last + 1), language="en_US")
        for day in sorted(known):
            for name in (
                f"holiday {place}",
                *(f"holiday {place} {n}" for n in known.get_list(day)),
            ):
                dates.setdefault(name, []).append(day)
    return dates
