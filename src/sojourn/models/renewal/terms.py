"""The columns of the regressions. Arrays of columns are (columns, rows)."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.limits import MAX_PERIODS
from sojourn.core.sequences import Sequences
from sojourn.core.time import Clock
from sojourn.kernels.regression import linear
from sojourn.kernels.renewal.past import Past, recall
from sojourn.models.calendar import month_columns, shows_seasons, shows_weekdays, weekday_columns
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
UNDATED = 0
"""The duration of a spell whose start is unknown. It never ages, and has no anniversaries."""

_SHARED_HISTORY = 9
_PSEUDO_EVENTS = 0.5, 3.0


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
    spikes: tuple[Annotated[int, Field(ge=0, le=MAX_PERIODS)], ...] = ()
    """Durations that have a column of their own."""
    coefficients: dict[Block, tuple[FiniteFloat, ...]] = {}
    """Log odds. A block that is left out has no effect."""
    errors: tuple[FiniteFloat, ...] = ()
    """Of the block "features"."""

    def effect(self, block: Block, columns: Floats) -> Floats:
        """(rows,) log odds."""
        if block not in self.coefficients:
            return np.zeros(columns.shape[1], np.float32)
        return apply(np.array([self.coefficients[block]]), columns)[0]


def apply(coefficients: Floats, columns: Floats) -> Floats:
    """Their product, in which a row's value never depends on the other rows."""
    return linear(*(np.ascontiguousarray(it, np.float32) for it in (coefficients, columns)))


class Terms(BaseModel, frozen=True):
    period: Literal["day", "week", "month", "quarter", "year"] | float
    doublings: Annotated[int, Field(ge=1, le=24)]
    """Curves in duration and age have a knot at each power of two, and are flat after the last."""
    weekdays: bool
    months: bool
    encoding: Encoding
    undated: Annotated[int, Field(ge=-(2**62), le=2**62)] | None = None
    """The log's first period, if the spells seen then had begun at unknown earlier times."""

    @classmethod
    def learn(cls, sequences: Sequences, encoding: Encoding) -> Self:
        clock = sequences.clock
        span = int(sequences.end.max() - sequences.first.min())
        return cls(
            period=clock.period,
            doublings=max(int(np.diff(sequences.offsets).max() - 1).bit_length(), 1),
            weekdays=shows_weekdays(clock, span - 1),
            months=shows_seasons(clock, span),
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
            **dict.fromkeys(HISTORY, _SHARED_HISTORY + 3 * len(stick.watched)),
        }

    def is_undated(self, first: Ints, entries: Ints, duration: Ints) -> Bools:
        """For spells of users who began in period `first`, and have so many entries by now."""
        return (duration == entries) & (
            first <= (-np.inf if self.undated is None else self.undated)
        )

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
            columns["weekday"] = weekday_columns(period, first=3).astype(np.float32)
        if self.months:
            columns["month"] = month_columns(self.clock, period).astype(np.float32)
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


def history_columns(sticks: Sequence[Stick], past: Past, counts: Floats) -> Floats:
    """(sticks, columns, rows) for sticks of one source, from `counts` (states, rows) out of it.

    Each column spreads over about one unit.
    """
    state, previous, duration, moves = past.spells
    rivals = np.zeros((len(sticks), len(counts)), np.float32)
    for row, stick in zip(rivals, sticks, strict=True):
        row[list(stick.rivals)] = 1
    taken, passed = counts[[stick.target for stick in sticks]], rivals @ counts
    rate = np.array([[stick.rate] for stick in sticks])
    rarer, watched = np.minimum(rate, 1 - rate), np.array([stick.watched for stick in sticks], int)
    out = np.empty((len(sticks), _SHARED_HISTORY + 3 * watched.shape[1], len(state)), np.float32)
    out[:, 0] = 1
    # The paper's posterior odds over the pooled ones, had users differed much or little.
    for column, events in enumerate(_PSEUDO_EVENTS, 1):
        out[:, column] = np.log1p(taken * (rarer / rate / events).astype(np.float32))
        out[:, column] -= np.log1p(passed * (rarer / (1 - rate) / events).astype(np.float32))
    out[:, 3:6] = past.days
    out[:, 6] = np.log1p(moves, dtype=np.float32)
    out[:, 7] = np.log(duration, dtype=np.float32) / 2
    out[:, 8] = moves == 0
    other = np.where(state == sticks[0].source, previous, state)
    for place, values in enumerate([*past.shares, other == np.arange(len(counts))[:, None]]):
        out[:, _SHARED_HISTORY + place :: 3] = values[watched]
    return out
