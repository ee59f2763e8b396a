"""Calendar arithmetic on microseconds since 1970, held as float64 with NaN for unknown.

A *wall* time is what the clocks of some zone show, counted as if that zone were UTC.
"""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
FIRST_YEAR, LAST_YEAR = 1700, 2250
"""A time outside these years is taken for a mistake or a placeholder."""

_EPOCH = datetime(1970, 1, 1)


def start_of(year: int) -> float:
    """Return the first instant of a year in UTC."""
    return (datetime(year, 1, 1) - _EPOCH).total_seconds() * SECOND


EARLIEST, LATEST = start_of(FIRST_YEAR), start_of(LAST_YEAR + 1)


def midnight(year: Array, month: Array, day: Array) -> Floats:
    """Return the wall time at which each date starts, or NaN if there is no such date."""
    valid = (year >= 0) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    first = months.min(initial=0)
    starts = np.arange(first, months.max(initial=0) + 2).astype("M8[M]").astype("M8[D]")
    start, end = (starts.astype(np.float64)[months - first + step] for step in (0, 1))
    return np.where(valid & (day <= end - start), (start + day - 1) * DAY, np.nan)


def time_of_day(hour: Array, minute: Array, second: Array) -> Floats:
    """Return the microseconds since midnight, or NaN if no clock shows such a time.

    A leap second stays in its minute, and 24:00 ends the day.
    """
    time = hour * HOUR + minute * MINUTE + np.rint((second - (second >= 60)) * SECOND)
    return np.where((minute < 60) & (second < 61) & (time <= DAY), time, np.nan)


def to_utc(wall: Floats, timezone: str) -> Floats:
    """Convert wall times in a zone to instants.

    Around a change of clocks the offset before it holds: a repeated time is its first occurrence,
    and a skipped time moves forward by the gap.
    """
    if timezone == "UTC":
        return wall
    known = (wall >= EARLIEST) & (wall < LATEST)
    if not known.any():
        return wall
    zone = ZoneInfo(timezone)
    local = wall[known].astype(np.int64)
    day = local // DAY
    first_day = day.min()
    day -= first_day
    days_present = np.flatnonzero(np.bincount(day))
    # Look up two offsets per day, and one per minute only on the days when they differ.
    opening, closing = (_offsets((first_day + days_present + step) * DAY, zone) for step in (0, 1))
    by_day = np.zeros(days_present[-1] + 1)
    by_day[days_present] = np.where(opening == closing, opening, np.nan)
    offset = by_day[day]
    changing = np.isnan(offset)
    minutes, minute_index = np.unique(local[changing] // MINUTE, return_inverse=True)
    offset[changing] = _offsets(minutes * MINUTE, zone)[minute_index]
    instants = wall.copy()
    instants[known] -= offset
    return instants


def _offsets(wall: Ints, zone: ZoneInfo) -> Floats:
    offsets = (zone.utcoffset(moment) or timedelta() for moment in wall.astype("M8[us]").tolist())
    return np.array([offset.total_seconds() for offset in offsets]) * SECOND
