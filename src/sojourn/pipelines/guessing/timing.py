"""The period and the horizon that suit a log's span and pace."""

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

_SPLITS, _PACE_ROWS, _MOST_ROWS = 6, 1_000_000, 20_000_000
_FEW_ROWS = 20
_HORIZONS = {"day": 28, "week": 13, "month": 12, "quarter": 4, "year": 5}


class _Seen(NamedTuple):
    user: Ints
    time: Floats
    """Of the first rows, by user and then by time."""
    marks: Floats
    """Every day that has a row or, on a numeric axis, some of the times."""
    rows: Array
    """How many each of those has."""


def guess_timing(
    source: Input, plan: Plan, period: str | float | None, named: bool
) -> Iterator[Guess]:
    """`period` is the user's own choice, if they made one; `named`, whether the user column is."""
    seen = _read(source, plan)
    if not (named or source.end or source.surviving) and len(plan.splits) <= _SPLITS:
        _check_returns(seen, source)
    if source.numeric:
        first, last = seen.marks[0], seen.marks[-1]
        labelled = bool(source.state and not source.spells and not source.surviving)
        guess = _numeric_period(seen, labelled, bool(source.to), last - first)
        if labelled and not source.to:
            yield Guess("follow_up", "last_event", "each user is observed up to their last row")
        covered = f"the data run from {first:g} to {last:g}"
    else:
        days = Survey(np.column_stack([seen.rows, seen.marks, seen.marks]), {}).main_days()
        first, last = days[0, 1] / DAY, days[-1, 2] / DAY + 1
        guess = _calendar_period(seen, days, source, last - first)
        covered = (
            f"the data run from {' to '.join(map(Clock('day', 'UTC').text, days[[0, -1], 1]))}"
        )
    yield guess if period is None else Guess("period", period, "as given")
    period = guess.value if period is None else period
    if period == "continuous":
        span = round_step((last - first) / 8)
        yield Guess("horizon", _plain(span) if source.numeric else f"{span:g}d", covered)
        return
    length = period if not isinstance(period, str) else 365.25 / PERIODS_PER_YEAR[period]
    periods, most = round((last - first) / length), _HORIZONS.get(str(period), 12)
    horizon = most if source.surviving else min(most, max(1, periods // 2))
    if period == "month" and horizon > 6 and periods < 36:
        horizon = 6
    yield Guess("horizon", horizon, f"periods ahead; {covered}")


def _check_returns(seen: _Seen, source: Input) -> None:
    """A table of customers, read as a log, would say that all of them left at once."""
    if _FEW_ROWS <= len(seen.user) == seen.rows.sum() and np.diff(seen.user).all():
        raise ConfigError(
            f"Each value of {source.user!r} has one row, so nobody is seen to return or to leave. "
            "If rows are customers or subscriptions, name the date of joining with --time and that "
            "of leaving with --end; export it if it is missing. If they are events, name the user "
            "with --user."
        )


def _numeric_period(seen: _Seen, labelled: bool, moves: bool, span: float) -> Guess:
    gaps = _gaps(seen.user, seen.time)
    whole = (seen.marks % 1 == 0).all()
    if whole and not moves and (not len(gaps) or np.mean(gaps == 1) > 0.5):
        return Guess("period", 1, "rows count steps")
    if labelled:
        return Guess("period", "continuous", "states change at any time")
    step = round_step(span / 100)
    return Guess(
        "period", _plain(max(step, 1) if whole else step), "in the unit of the time column"
    )


def _calendar_period(seen: _Seen, days: Floats, source: Input, span: float) -> Guess:
    if source.to:
        return Guess("period", "continuous", "states change at any time")
    for period in ("year", "quarter", "month", "week") if len(days) > 2 else ():
        clock = Clock(period, "UTC")
        periods = len({clock.period_of(day) for day in days[:, 1].tolist()})
        # Month ends fall on no fixed day from the start, but do from the end.
        if periods == len(days) and any(dated_by_period(days + it, clock) for it in (0, DAY)):
            return Guess("period", period, f"rows are dated by {period}")
    gaps = _gaps(seen.user, seen.time // DAY)
    pace = np.median(gaps) if len(gaps) and not source.end else np.inf
    period = "day" if span < 70 else "week" if span < 365 else "month"
    if period == "month" and pace <= 4 and span < 3 * 365:
        period = "week"
    reason = (
        f"a user returns after {pace:,.0f} days, as a median" if pace < np.inf else "by the span"
    )
    return Guess("period", period, f"{reason}; or day, week, month, quarter, year")


def _gaps(user: Ints, time: Floats) -> Floats:
    gaps = np.diff(time)[np.diff(user) == 0]
    return gaps[gaps > 0]


def _plain(number: float) -> float:
    return int(number) if float(number).is_integer() else number


def _read(source: Input, plan: Plan) -> _Seen:
    """Splits from the first to the last, since files are in time order as a rule."""
    users, marks, counts = [], [], []
    times: list[Floats] = []
    for at in np.unique(np.linspace(0, len(plan.splits) - 1, _SPLITS).round().astype(int)):
        for events in read_split(plan.splits[at]) if plan.splits else ():
            if sum(map(len, times)) < _PACE_ROWS:
                users.append(events.user.cast(pa.string()))
                times.append(events.time)
            time = np.append(events.time, events.features[END]) if source.to else events.time
            mark, count = np.unique(
                time if source.numeric else time // DAY * DAY, return_counts=True
            )
            marks.append(mark)
            counts.append(count)
            if np.sum([it.sum() for it in counts]) > _MOST_ROWS:
                break
    if not sum(map(len, times)):
        raise DataError(
            f"No row of {source.path} has both a user in {source.user!r} and a time in "
            f"{source.time!r}. Name other columns with --user and --time."
        )
    user, time = pa.concat_arrays(users).dictionary_encode().indices.to_numpy(), np.hstack(times)
    order = np.lexsort((time, user))
    distinct, which = np.unique(np.hstack(marks), return_inverse=True)
    return _Seen(user[order], time[order], distinct, np.bincount(which, np.hstack(counts)))
