"""A query's evidence: its items in JSON, and how they merge into rows of `Observations`.

An item is a point, an arrival, an interval or a path of one variable. Items may overlap if they
agree.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter, itemgetter
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from sojourn.core.errors import DataError
from sojourn.core.observations import ARRIVE, HOLD, JUMP, POINT, Observations
from sojourn.models.ctbn.format import LARGEST, NotNegative, Part, find
from sojourn.models.ctbn.network import Network, Variable

_UNKNOWN = -1
"""The state before an arrival."""


def _not_tiny(time: float) -> float:
    # Samplers divide by the gaps between times.
    if 0 < time < 1 / LARGEST:
        raise ValueError(f"A time should be 0 or at least {1 / LARGEST:g}")
    return time


Time = Annotated[NotNegative, AfterValidator(_not_tiny)]


class _Step(Part):
    time: Time
    state: str


class _Point(_Step):
    type: Literal["point", "arrival"]
    variable: str


class _Interval(Part):
    type: Literal["interval"]
    variable: str
    start: Time
    end: Time
    state: str


class _Path(Part):
    type: Literal["path"]
    variable: str
    start: Time
    end: Time
    initial: str
    transitions: tuple[_Step, ...] = ()


EvidenceItem = Annotated[_Point | _Interval | _Path, Field(discriminator="type")]


class _Row(NamedTuple):
    """One row of `Observations`."""

    time: float
    variable: int
    state: int
    kind: int


def load_evidence(items: Sequence[EvidenceItem], network: Network, end: float) -> Observations:
    """Merge the items into the rows of one user, whose time runs from 0 to `end`."""
    names = [variable.name for variable in network.variables]
    by_variable: list[list[_Span]] = [[] for _ in names]
    for number, item in enumerate(items, 1):
        index = find(item.variable, names, f"Evidence {number} names the variable")
        by_variable[index].append(_span(number, item, network.variables[index], end))
    rows = [
        _Row(time, index, state, kind)
        for index, spans in enumerate(by_variable)
        for time, state, kind in _rows(spans, network.variables[index])
    ]
    rows.sort(key=attrgetter("time"))
    for earlier, later in pairwise(row for row in rows if row.kind in (JUMP, ARRIVE)):
        if earlier.time == later.time:
            raise DataError(
                f"The evidence is impossible: {names[earlier.variable]} and "
                f"{names[later.variable]} both jump at time {earlier.time:g}, and a network makes "
                "one jump at a time. Move one a little."
            )
    time, *codes = np.array(rows, np.float64).reshape(-1, len(_Row._fields)).T.copy()
    variable, state, kind = np.array(codes, np.int32)
    return Observations(np.array([0, len(rows)]), time, variable, state, kind, np.array([end]))


class _Span(NamedTuple):
    """One item of evidence: all of a variable's path from `start` to `end`."""

    start: float
    end: float
    number: int
    """The item's place in the query, from 1, for messages."""
    state: int
    """The state at `start`, or `_UNKNOWN` if the variable is only known to jump then."""
    jumps: list[tuple[float, int]]
    """The time and the new state of each jump."""

    def at(self, time: float, before: bool = False) -> int:
        """The state at `time`: after any jump then or, with `before`, just before it."""
        past = (bisect_left if before else bisect_right)(self.jumps, time, key=itemgetter(0))
        return self.jumps[past - 1][1] if past else self.state

    def jumps_at(self, time: float) -> bool:
        return self.at(time) != self.at(time, before=True)


def _span(number: int, item: _Point | _Interval | _Path, variable: Variable, end: float) -> _Span:
    """Check one item, whose times must lie between 0 and `end`, and describe it as a span."""

    def code(state: str) -> int:
        return find(state, variable.states, f"Evidence {number} gives {variable.name} the state")

    if isinstance(item, _Point) and item.type == "arrival":
        span = _Span(item.time, item.time, number, _UNKNOWN, [(item.time, code(item.state))])
    elif isinstance(item, _Point):
        span = _Span(item.time, item.time, number, code(item.state), [])
    elif isinstance(item, _Interval):
        span = _Span(item.start, item.end, number, code(item.state), [])
    else:
        jumps = [(step.time, code(step.state)) for step in item.transitions]
        span = _Span(item.start, item.end, number, code(item.initial), jumps)
    times = [time for time, _ in span.jumps]
    states = [span.state, *(state for _, state in span.jumps)]
    if (np.diff([span.start, *times, span.end, end]) < 0).any() or 0 in np.diff([0, *times]):
        raise DataError(f"Evidence {number} has times out of order, or past T. Correct them.")
    if 0 in np.diff(states):
        raise DataError(f"Evidence {number} jumps to the state that it is in. Remove that jump.")
    return span


def _rows(spans: list[_Span], variable: Variable) -> list[tuple[float, int, int]]:
    """Merge one variable's spans into (time, state, kind) rows, or refuse if they disagree."""
    rows = []
    watched = False
    waiting = sorted(spans, reverse=True)
    covering: list[_Span] = []
    times = {time for span in spans for time in (span.start, span.end)}
    times |= {time for span in spans for time, _ in span.jumps}
    for time in sorted(times):
        covering = [span for span in covering if time <= span.end]
        while waiting and waiting[-1].start <= time:
            covering.append(waiting.pop())
        before = {
            span.at(time, before=True)
            for span in covering
            if span.start < time or span.at(time) != span.state
        }
        after = {span.at(time) for span in covering}
        jumps = any(span.jumps_at(time) for span in covering)
        # An interval implies no jump at its ends, but may meet one there.
        if jumps:
            after = {span.at(time) for span in covering if span.end > time or span.jumps_at(time)}
        if len(after) > 1 or len(before - {_UNKNOWN}) > 1 or (jumps and before & after):
            numbers = " and ".join(map(str, sorted(span.number for span in covering)))
            raise DataError(
                f"The evidence is impossible: items {numbers} disagree on {variable.name} at time "
                f"{time:g}. Correct one; a jump at a known time belongs in a `path`."
            )
        state = after.pop()
        goes_on = any(span.end > time for span in covering)
        if jumps and not watched and before != {_UNKNOWN}:
            rows.append((time, max(before), HOLD))
        if jumps:
            rows.append((time, state, JUMP if watched or before != {_UNKNOWN} else ARRIVE))
        if not goes_on or not (watched or jumps):
            rows.append((time, state, HOLD if goes_on else POINT))
        watched = goes_on
    return rows
