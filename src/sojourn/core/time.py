"""The job's time axis.

An instant is a float: microseconds since the Unix epoch, which is exact until the year 2255, or a
number on the input's own axis. Periods are numbered from the one that holds instant zero.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError

When = str | float | date | datetime

DAY = 86_400e6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


@dataclass(frozen=True)
class Clock:
    period: str | float
    timezone: str | None
    """None on a numeric axis."""

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(job.model.period, None if job.input.numeric else job.input.timezone)

    @property
    def continuous(self) -> bool:
        return self.period == "continuous"

    @property
    def unit(self) -> float:
        """The length on the axis of what spans are given in: a day, or the input's own unit."""
        return DAY if self.timezone else 1.0

    def period_of(self, instant: float) -> int:
        if not isinstance(self.period, str):
            return math.floor(Fraction(str(float(instant))) / Fraction(str(self.period)))
        day = self.local(instant).date()
        if self.period in _MONTHS:
            return (12 * (day.year - 1970) + day.month - 1) // _MONTHS[self.period]
        days = (day - _EPOCH.date()).days
        return days if self.period == "day" else (days + 3) // 7

    def names(self, periods: Ints) -> Array:
        """What tables call each period: its first day, or its start on a numeric axis."""
        if not isinstance(self.period, str):
            # In fractions, the fourth period of 0.1 starts at 0.3 and not just after it.
            length = Fraction(str(self.period))
            return periods * float(length.numerator) / float(length.denominator)
        if self.period in _MONTHS:
            return (periods * _MONTHS[self.period]).astype("M8[M]").astype("M8[D]")
        return (periods if self.period == "day" else 7 * periods - 3).astype("M8[D]")

    def starts(self, periods: Ints, earlier_by: float = 0.0) -> Floats:
        """The instant at which each period begins, less a span on the wall clock."""
        names = self.names(periods)
        if not self.timezone:
            return names - earlier_by
        wall = names - np.timedelta64(round(earlier_by * DAY), "us")
        return np.array([self.instant(moment) for moment in wall.tolist()], np.float64)

    def start(self, period: int) -> float:
        return float(self.starts(np.array([period]))[0])

    def after(self, instant: float) -> float:
        """The first instant later than this one."""
        return instant + 1 if self.timezone else math.nextafter(instant, math.inf)

    def local(self, instant: float) -> datetime:
        return (_EPOCH + int(instant) * _MICROSECOND).astimezone(ZoneInfo(self.timezone or "UTC"))

    def instant(self, when: When) -> float:
        """Read a time as users give `as_of`. One that names no zone is in the job's."""
        try:
            if self.timezone:
                return float((self._aware(when, self.timezone) - _EPOCH) // _MICROSECOND)
            if math.isfinite(number := float(str(when))):
                return number
        except (ValueError, OverflowError):
            pass
        example = "2024-03-01, 2024-03-01T12:00Z or now" if self.timezone else "a plain number"
        raise ConfigError(f"as_of is {when!r}, which is not a time on this axis. Write {example}.")

    def text(self, instant: float) -> str:
        """An instant as `instant` reads it back."""
        if not self.timezone:
            return repr(float(instant)).removesuffix(".0")
        moment = self.local(instant)
        day = moment.date()
        return (day if self.instant(day) == instant else moment).isoformat()

    @staticmethod
    def _aware(when: When, timezone: str) -> datetime:
        text = str(when).strip()
        if text == "now":
            return datetime.now(UTC)
        if re.fullmatch(r"\d{4}(-\d\d)?", text):
            text = f"{text}-01-01"[:10]
        moment = datetime.fromisoformat(text)
        if not 1700 <= moment.year <= 2250:
            raise ValueError(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(timezone))
