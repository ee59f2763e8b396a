"""A query as JSON, and the layout of its answer."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from sojourn.core.arrays import Floats
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.observations import ARRIVE, HOLD, JUMP, POINT, Observations
from sojourn.models.ctbn.format import (
    FORMAT_VERSION,
    LARGEST,
    NotNegative,
    Part,
    find,
    load_network,
    parse,
)
from sojourn.models.ctbn.network import Network, Variable

MAX_ANSWER = 1_000_000
"""Statistics and marginals. Each takes some hundreds of bytes on its way to JSON."""
MAX_PATH_ROWS = 1_000_000
LONG_WORK = 2e9
"""Multiplications that take long enough to show progress."""
MAX_STIFFNESS = 1e12
"""The pace times T. Beyond it, a stay is too short for its ends to be told apart."""


def _not_minute(time: float) -> float:
    # Samplers divide by the gaps between times.
    if 0 < time < 1 / LARGEST:
        raise ValueError(f"A time should be 0 or at least {1 / LARGEST:g}")
    return time


_Time = Annotated[NotNegative, AfterValidator(_not_minute)]


class _Step(Part):
    time: _Time
    state: str


class _Point(_Step):
    type: Literal["point", "arrival"]
    variable: str


class _Interval(Part):
    type: Literal["interval"]
    variable: str
    start: _Time
    end: _Time
    state: str


class _Path(Part):
    type: Literal["path"]
    variable: str
    start: _Time
    end: _Time
    initial: str
    transitions: tuple[_Step, ...] = ()


class _Query(Part):
    name: str = ""
    T: Annotated[_Time, Field(gt=0)]
    times: list[_Time] | None = None
    evidence: tuple[Annotated[_Point | _Interval | _Path, Field(discriminator="type")], ...] = ()


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    network: Network
    evidence: Observations
    """Of one user, whose `end` is T."""
    times: Floats
    """At which marginals are wanted, ascending."""

    @property
    def quantities(self) -> int:
        """How many statistics and marginals the answer has."""
        return len(self.network.rates) + len(self.times) * int(self.network.structure.size.sum())

    def describe(self, row: int) -> str:
        """A row of the evidence, for a message."""
        variable = self.network.variables[self.evidence.variable[row]]
        verb = "jumps to" if self.evidence.kind[row] in (JUMP, ARRIVE) else "is"
        state, time = variable.states[self.evidence.state[row]], self.evidence.time[row]
        return f"{variable.name} {verb} {state!r} at time {time:g}"

    def check_paths(self, paths: int, statistics: Floats) -> None:
        """Refuse more than fit in memory, judging by the (cells,) expected statistics."""
        moves = self.network.diagonal != np.arange(len(statistics))
        rows = len(self.network.variables) + statistics[moves].sum()
        if paths > (most := int(MAX_PATH_ROWS / rows)):
            raise ConfigError(
                f"A path has about {rows:,.0f} starts and jumps, and an answer holds at most "
                f"{MAX_PATH_ROWS:,}. Ask for at most {most:,} paths."
            )

    def answer(self, marginals: list[Floats], statistics: Floats) -> dict[str, Any]:
        """From each variable's (times, states) probabilities, and (cells,) expected statistics."""
        network, names = self.network, [it.name for it in self.network.variables]
        return {
            "format_version": FORMAT_VERSION,
            "model": self.name,
            "marginals": [
                {
                    "time": time,
                    "p": {n: p[at].tolist() for n, p in zip(names, marginals, strict=True)},
                }
                for at, time in enumerate(self.times.tolist())
            ],
            "statistics": {
                names[index]: [
                    {
                        "given": list(given),
                        "dwell": own.diagonal().tolist(),
                        "transitions": (own - np.diag(own.diagonal())).tolist(),
                    }
                    for given, own in zip(network.given(index), cells, strict=True)
                ]
                for index, cells in enumerate(network.by_variable(statistics))
            },
        }


def load_query(content: Any) -> Query:
    network, query = load_network(content), parse(_Query, content)
    names = [variable.name for variable in network.variables]
    seen: list[list[_Span]] = [[] for _ in names]
    for number, item in enumerate(query.evidence, 1):
        index = find(item.variable, names, f"Evidence {number} names the variable")
        seen[index].append(_span(number, item, network.variables[index], query.T))
    rows = sorted(
        (
            (time, index, state, kind)
            for index, spans in enumerate(seen)
            for time, state, kind in _rows(spans, network.variables[index])
        ),
        key=lambda row: row[0],
    )
    jumps = [row for row in rows if row[3] in (JUMP, ARRIVE)]
    for one, other in pairwise(jumps):
        if one[0] == other[0]:
            raise DataError(
                f"The evidence is impossible: {names[one[1]]} and {names[other[1]]} both jump at "
                f"time {one[0]:g}, and a network makes one jump at a time. Move one a little."
            )
    times = np.sort(query.T * np.array([0.25, 0.5, 0.75]) if query.times is None else query.times)
    if (times > query.T).any():
        raise DataError(f"`times` goes past T, which is {query.T:g}. Raise T.")
    _check_size(network, query.T, len(times))
    time, *codes = np.array(rows, np.float64).reshape(-1, 4).T.copy()
    variable, state, kind = np.array(codes, np.int32)
    evidence = Observations(
        np.array([0, len(rows)]), time, variable, state, kind, np.array([query.T])
    )
    return Query(query.name, network, evidence, times)


def _check_size(network: Network, length: float, times: int) -> None:
    if network.pace * length > MAX_STIFFNESS:
        raise DataError(
            f"The rates of {network.fastest} are too fast for a T of {length:g}. "
            "Check that rates and times have the same unit."
        )
    statistics, marginals = len(network.rates), times * int(network.structure.size.sum())
    if statistics + marginals > MAX_ANSWER:
        raise DataError(
            f"The answer would have {statistics:,} statistics and {marginals:,} marginals, and "
            f"holds at most {MAX_ANSWER:,} in all. Give fewer `times`, states or parents."
        )


class _Span(NamedTuple):
    """One item of evidence: all of a variable's path from `start` to `end`."""

    start: float
    end: float
    number: int
    state: int
    """-1 if it is only known to jump at `start`."""
    jumps: list[tuple[float, int]]

    def at(self, time: float, before: bool = False) -> int:
        past = (bisect_left if before else bisect_right)(self.jumps, time, key=itemgetter(0))
        return self.jumps[past - 1][1] if past else self.state


def _span(number: int, item: _Point | _Interval | _Path, variable: Variable, limit: float) -> _Span:
    def code(state: str) -> int:
        return find(state, variable.states, f"Evidence {number} gives {variable.name} the state")

    if isinstance(item, _Point):
        jumps = [(item.time, code(item.state))] * (item.type == "arrival")
        span = _Span(item.time, item.time, number, -1 if jumps else code(item.state), jumps)
    elif isinstance(item, _Interval):
        span = _Span(item.start, item.end, number, code(item.state), [])
    else:
        jumps = [(step.time, code(step.state)) for step in item.transitions]
        span = _Span(item.start, item.end, number, code(item.initial), jumps)
    times, states = [time for time, _ in span.jumps], [span.state, *(it for _, it in span.jumps)]
    if (np.diff([span.start, *times, span.end, limit]) < 0).any() or 0 in np.diff([0, *times]):
        raise DataError(f"Evidence {number} has times out of order, or past T. Correct them.")
    if 0 in np.diff(states):
        raise DataError(f"Evidence {number} jumps to the state that it is in. Remove that jump.")
    return span


def _rows(spans: list[_Span], variable: Variable) -> list[tuple[float, int, int]]:
    """One variable's (time, state, kind). Items may overlap if they agree."""
    rows, watched = [], False
    waiting = sorted(spans, reverse=True)
    covering: list[_Span] = []
    for time in sorted({t for it in spans for t in (it.start, it.end, *(t for t, _ in it.jumps))}):
        covering = [it for it in covering if time <= it.end]
        while waiting and waiting[-1].start <= time:
            covering.append(waiting.pop())
        before = {
            it.at(time, before=True)
            for it in covering
            if it.start < time or it.at(time) != it.state
        }
        after = {it.at(time) for it in covering}
        jumps = any(it.at(time) != it.at(time, before=True) for it in covering)
        # An interval implies no jump at its ends, but may meet one there.
        if jumps:
            after = {
                it.at(time) for it in covering if it.end > time or it.at(time) != it.at(time, True)
            }
        if len(after) > 1 or len(before - {-1}) > 1 or (jumps and before & after):
            numbers = " and ".join(map(str, sorted(it.number for it in covering)))
            raise DataError(
                f"The evidence is impossible: items {numbers} disagree on {variable.name} at time "
                f"{time:g}. Correct one; a jump at a known time belongs in a `path`."
            )
        state, goes_on = after.pop(), any(it.end > time for it in covering)
        if jumps and not watched and before != {-1}:
            rows.append((time, max(before), HOLD))
        if jumps:
            rows.append((time, state, JUMP if watched or before != {-1} else ARRIVE))
        if not goes_on or not (watched or jumps):
            rows.append((time, state, HOLD if goes_on else POINT))
        watched = goes_on
    return rows
