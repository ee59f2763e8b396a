"""Guessing the period and the horizon that suit a log.

They follow from the log's span, from its first row to its last, and from its pace: the median gap
between two days on which one user has rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Array, Floats, Ints
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.sections import END, PERIODS_PER_YEAR, Input
from sojourn.core.survey import Survey, dated_by_period
from sojourn.core.time import DAY, Clock
from sojourn.pipelines.guessing.draft import Guess
from sojourn.sessions.cohorts import round_step
from sojourn.sources import Plan, read_split

_SAMPLED_SPLITS = 6
_ROWS_FOR_PACE = 1_000_000
_MOST_ROWS_READ = 20_000_000
# In a smaller table, it may be chance that no user has a second row.
_FEWEST_ROWS_TO_REFUSE = 20

_USUAL_HORIZONS = {"day": 28, "week": 13, "month": 12, "quarter": 4, "year": 5}
_USUAL_NUMERIC_HORIZON = 12
# A monthly log that is shorter than three years is forecast for half a year at most.
_SHORT_LOG_MONTHS = 36
_SHORT_LOG_HORIZON = 6
_CONTINUOUS_HORIZONS_PER_SPAN = 8
_NUMERIC_PERIODS_PER_SPAN = 100

# These are in days.
_YEAR = 365
_LONGEST_DAILY_SPAN = 70
_SLOWEST_WEEKLY_PACE = 4


class _Sample(NamedTuple):
    """What was read of a log."""

    user: Ints
    time: Floats
    """With `user`, the first rows that were read, sorted by user and then by time."""
    distinct_times: Floats
    """In order, the start of each day that has a row or, on a numeric axis, each time that does."""
    row_counts: Array
    """The number of rows at each of `distinct_times`."""


def guess_timing(
    source: Input, plan: Plan, period: str | float | None, user_given: bool
) -> Iterator[Guess]:
    """Yield the period and the horizon, and `follow_up` if the log needs it.

    `period` is the one that the caller chose, if any. `user_given` says that the caller named the
    user column, which is then not doubted.
    """
    sample = _read_sample(source, plan)
    read_every_split = len(plan.splits) <= _SAMPLED_SPLITS
    if read_every_split and not (user_given or source.end or source.surviving):
        _check_that_users_return(sample, source)

    if source.numeric:
        first, last = sample.distinct_times[0], sample.distinct_times[-1]
        span = last - first
        has_states = bool(source.state and not source.spells and not source.surviving)
        guess = _numeric_period(sample, has_states, bool(source.to), span)
        if has_states and not source.to:
            yield Guess("follow_up", "last_event", "each user is observed up to their last row")
        extent = f"the data run from {first:g} to {last:g}"
    else:
        days = _main_days(sample)
        _, day_starts, _ = days.T
        first, last = day_starts[0], day_starts[-1]
        span = last / DAY + 1 - first / DAY
        guess = _calendar_period(sample, days, source, span)
        clock = Clock("day", "UTC")
        extent = f"the data run from {clock.text(first)} to {clock.text(last)}"

    if period is not None:
        guess = Guess("period", period, "as given")
    yield guess
    yield _horizon(source, guess.value, span, extent)


def _main_days(sample: _Sample) -> Floats:
    """The days of the sample as a `Survey` holds them, without strays far from the rest."""
    days = np.column_stack([sample.row_counts, sample.distinct_times, sample.distinct_times])
    return Survey(days, {}).main_days()


def _horizon(source: Input, period: str | float, span: float, extent: str) -> Guess:
    """`span` is in days, or in the unit of a numeric axis, and `extent` says it in words."""
    if period == "continuous":
        ahead = round_step(span / _CONTINUOUS_HORIZONS_PER_SPAN)
        return Guess("horizon", _int_if_whole(ahead) if source.numeric else f"{ahead:g}d", extent)
    length = 365.25 / PERIODS_PER_YEAR[period] if isinstance(period, str) else period
    periods = round(span / length)
    horizon = _USUAL_HORIZONS.get(str(period), _USUAL_NUMERIC_HORIZON)
    if not source.surviving:
        horizon = min(horizon, max(1, periods // 2))
    if period == "month" and periods < _SHORT_LOG_MONTHS:
        horizon = min(horizon, _SHORT_LOG_HORIZON)
    return Guess("horizon", horizon, f"periods ahead; {extent}")


def _check_that_users_return(sample: _Sample, source: Input) -> None:
    """A table of customers, read as a log, would say that all of them left at once."""
    has_every_row = len(sample.user) == sample.row_counts.sum()
    one_row_each = np.diff(sample.user).all()
    if len(sample.user) >= _FEWEST_ROWS_TO_REFUSE and has_every_row and one_row_each:
        raise ConfigError(
            f"Each value of {source.user!r} has one row, so nobody is seen to return or to leave. "
            "If rows are customers or subscriptions, name the date of joining with --time and that "
            "of leaving with --end; export it if it is missing. If they are events, name the user "
            "with --user."
        )


def _numeric_period(sample: _Sample, has_states: bool, rows_are_moves: bool, span: float) -> Guess:
    """The period of a log whose times are plain numbers."""
    gaps = _gaps(sample.user, sample.time)
    whole_numbers = (sample.distinct_times % 1 == 0).all()
    mostly_unit_gaps = not len(gaps) or np.mean(gaps == 1) > 0.5
    if whole_numbers and mostly_unit_gaps and not rows_are_moves:
        return Guess("period", 1, "rows count steps")
    if has_states:
        return Guess("period", "continuous", "states change at any time")
    step = round_step(span / _NUMERIC_PERIODS_PER_SPAN)
    if whole_numbers:
        step = max(step, 1)
    return Guess("period", _int_if_whole(step), "in the unit of the time column")


def _calendar_period(sample: _Sample, days: Floats, source: Input, span: float) -> Guess:
    """The period of a log with dates, whose span is in days."""
    if source.to:
        return Guess("period", "continuous", "states change at any time")
    if period := _period_of_dating(days):
        return Guess("period", period, f"rows are dated by {period}")
    gaps = _gaps(sample.user, sample.time // DAY)
    pace = np.median(gaps) if len(gaps) and not source.end else np.inf
    if span < _LONGEST_DAILY_SPAN:
        period = "day"
    elif span < _YEAR or (pace <= _SLOWEST_WEEKLY_PACE and span < 3 * _YEAR):
        period = "week"
    else:
        period = "month"
    reason = (
        f"a user returns after {pace:,.0f} days, as a median" if pace < np.inf else "by the span"
    )
    return Guess("period", period, f"{reason}; or day, week, month, quarter, year")


def _period_of_dating(days: Floats) -> str | None:
    """The longest period whose rows all bear one date, as those of monthly snapshots do."""
    if len(days) <= 2:
        return None
    _, day_starts, _ = days.T
    for period in ("year", "quarter", "month", "week"):
        clock = Clock(period, "UTC")
        one_day_each = len({clock.period_of(day) for day in day_starts.tolist()}) == len(days)
        # Month ends fall on no fixed day from the start, but do from the end.
        if one_day_each and any(dated_by_period(days + shift, clock) for shift in (0, DAY)):
            return period
    return None


def _gaps(user: Ints, time: Floats) -> Floats:
    """The positive gaps between consecutive rows of one user."""
    gaps = np.diff(time)[np.diff(user) == 0]
    return gaps[gaps > 0]


def _int_if_whole(number: float) -> float:
    return int(number) if float(number).is_integer() else number


def _read_sample(source: Input, plan: Plan) -> _Sample:
    """Read a few splits, from the first to the last, since files are in time order as a rule."""
    users, distinct_times, row_counts = [], [], []
    times: list[Floats] = []
    spread = np.linspace(0, len(plan.splits) - 1, _SAMPLED_SPLITS).round().astype(int)
    splits = [plan.splits[index] for index in np.unique(spread)] if plan.splits else []
    for split in splits:
        for events in read_split(split):
            if sum(map(len, times)) < _ROWS_FOR_PACE:
                users.append(events.user.cast(pa.string()))
                times.append(events.time)
            time = np.append(events.time, events.features[END]) if source.to else events.time
            if not source.numeric:
                time = time // DAY * DAY
            distinct, counts = np.unique(time, return_counts=True)
            distinct_times.append(distinct)
            row_counts.append(counts)
            if sum(part.sum() for part in row_counts) > _MOST_ROWS_READ:
                break
    if not sum(map(len, times)):
        raise DataError(
            f"No row of {source.path} has both a user in {source.user!r} and a time in "
            f"{source.time!r}. Name other columns with --user and --time."
        )
    user = pa.concat_arrays(users).dictionary_encode().indices.to_numpy()
    time = np.hstack(times)
    order = np.lexsort((time, user))
    distinct, position = np.unique(np.hstack(distinct_times), return_inverse=True)
    return _Sample(user[order], time[order], distinct, np.bincount(position, np.hstack(row_counts)))
