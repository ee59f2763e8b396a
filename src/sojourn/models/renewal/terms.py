"""The columns of the regressions. Arrays of columns are (columns, rows)."""

from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from sojourn.core.arrays import Floats, Ints
from sojourn.core.limits import MAX_PERIODS
from sojourn.core.sequences import Sequences
from sojourn.core.time import Clock
from sojourn.kernels.renewal import Past, recall
from sojourn.models.features import Encoding
from sojourn.models.renewal.anniversaries import COLUMNS

Block = Literal[
    "intercept",
    "duration",
    "spikes",
    "anniversary",
    "age",
    "weekday",
    "month",
    "features",
    "plans",
    "current",
    "current_fading",
    "later",
    "later_fading",
]
HISTORY: tuple[Block, ...] = ("current", "current_fading", "later", "later_fading")
WATCHED = 4

_PSEUDO_EVENTS = 0.5, 3.0
_PERIODS_A_YEAR = {"day": 365, "week": 52, "month": 12, "quarter": 4}


class Pace(NamedTuple):
    """Time scales, in periods."""

    short: float
    long: float
    reach: int
    """How far ahead the model learns to forecast."""


_PACES = {"day": Pace(7, 45, 365), "week": Pace(3, 13, 52)}
_OTHER_PACE = Pace(2.5, 10, 24)


class Stick(BaseModel, frozen=True):
    """The chance of moving to `target`, given that the state's earlier sticks were passed over."""

    source: int
    target: int
    rivals: tuple[int, ...]
    """The targets that come after it, commonest first."""
    rate: Annotated[float, Field(gt=0, lt=1)]
    """The pooled chance."""
    watched: tuple[int, ...]
    """The states whose part in a user's history has columns."""
    spikes: tuple[Annotated[int, Field(ge=1, le=MAX_PERIODS)], ...] = ()
    """Durations that have a column of their own."""
    coefficients: dict[Block, tuple[FiniteFloat, ...]] = {}
    """Log odds. A block that is left out has no effect."""
    errors: tuple[FiniteFloat, ...] = ()
    """Of the block "features"."""

    def effect(self, block: Block, columns: Floats) -> Floats:
        """(rows,) summed in a fixed order, so that a row's value never depends on the others."""
        total = np.zeros(columns.shape[1], columns.dtype)
        if block in self.coefficients:
            for coefficient, column in zip(self.coefficients[block], columns, strict=True):
                total += coefficient * column
        return total


class Terms(BaseModel, frozen=True):
    period: Literal["day", "week", "month", "quarter", "year"] | float
    doublings: Annotated[int, Field(ge=1, le=24)]
    """Curves in duration and age have a knot at each power of two, and are flat after the last."""
    weekdays: bool
    months: bool
    encoding: Encoding

    @classmethod
    def learn(cls, sequences: Sequences, encoding: Encoding) -> Self:
        period = sequences.clock.period
        span = int(sequences.end.max() - sequences.first.min())
        year = _PERIODS_A_YEAR.get(str(period))
        return cls(
            period=period,
            doublings=max(int(np.diff(sequences.offsets).max() - 1).bit_length(), 1),
            weekdays=period == "day" and span > 21,
            months=year is not None and span >= 1.5 * year,
            encoding=encoding,
        )

    @property
    def clock(self) -> Clock:
        return Clock(self.period, None)

    @property
    def pace(self) -> Pace:
        return _PACES.get(str(self.period), _OTHER_PACE)

    def widths(self, stick: Stick) -> dict[Block, int]:
        """How many columns each block has."""
        features = self.encoding.columns - 1
        return {
            "intercept": 1,
            "duration": self.doublings,
            "spikes": len(stick.spikes),
            "anniversary": len(COLUMNS),
            "age": self.doublings,
            "weekday": 7 * self.weekdays,
            "month": 12 * self.months,
            "features": features,
            "plans": 2 * features,
            **dict.fromkeys(HISTORY, 9 + 3 * len(stick.watched)),
        }

    def curve(self, time: Ints) -> Floats:
        """Ramps in log time. A ridge on them makes the curve a random walk."""
        knots = np.arange(self.doublings, dtype=np.float32)[:, None]
        return (np.log2(np.maximum(time, 1), dtype=np.float32) - knots).clip(0, 1)

    def fade(self, step: Ints) -> Floats:
        """What is left of the fading effects of history: 1 at step 0, which is horizon 1."""
        return 1 / (1 + step / self.pace.short)

    def seasons(self, period: Ints) -> dict[Block, Floats]:
        columns: dict[Block, Floats] = {}
        if self.weekdays:
            columns["weekday"] = (period % 7 == np.arange(7)[:, None]).astype(np.float32)
        if self.months:
            first = period.min()
            days = self.clock.names(np.arange(first, period.max() + 1))
            month = (days + 3 * (self.period == "week")).astype("M8[M]").astype(np.int64) % 12
            columns["month"] = (month[period - first] == np.arange(12)[:, None]).astype(np.float32)
        return columns

    def past(
        self, sequences: Sequences, users: Ints, cuts: Ints, sources: range, size: int
    ) -> Past:
        """Each of `users` as they stood at an entry, with counts out of `sources`."""
        past = Past(
            np.empty((len(sources), size, len(cuts)), np.float32),
            np.empty((2, size, len(cuts)), np.float32),
            np.empty((3, len(cuts)), np.float32),
            np.empty((4, len(cuts)), np.int32),
        )
        memory = 1 / np.array(self.pace[:2], np.float64)
        begins = sequences.offsets[users]
        recall(sequences.states, sequences.days, begins, cuts, sources.start, memory, past)
        return past


def history_columns(stick: Stick, past: Past, counts: Floats) -> Floats:
    """From `counts` (states, rows) out of the stick's source. Each spreads over about one unit."""
    state, previous, duration, moves = past.spells
    taken, passed = counts[stick.target], counts[list(stick.rivals)].sum(axis=0)
    rarer = min(stick.rate, 1 - stick.rate)
    # The paper's posterior odds over the pooled ones, had users differed much or little.
    own = [
        np.log1p(taken * (rarer / stick.rate / events))
        - np.log1p(passed * (rarer / (1 - stick.rate) / events))
        for events in _PSEUDO_EVENTS
    ]
    columns = [
        np.ones(len(state), np.float32),
        *own,
        *past.days,
        np.log1p(moves, dtype=np.float32),
        np.log(duration, dtype=np.float32) / 2,
        moves == 0,
    ]
    for it in stick.watched:
        columns += [*past.shares[:, it], np.where(state == stick.source, previous, state) == it]
    return np.array(columns, np.float32)
