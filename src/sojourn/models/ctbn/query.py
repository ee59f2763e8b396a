"""Reading a query from JSON, and laying out its answer.

A query is a network, a length of time T, evidence on one path from 0 to T, and the times at which
marginals are wanted.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sojourn.core.arrays import Floats
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.observations import ARRIVE, JUMP, Observations
from sojourn.models.ctbn.evidence import EvidenceItem, Time, load_evidence
from sojourn.models.ctbn.format import (
    FORMAT_VERSION,
    Part,
    load_network,
    parse,
)
from sojourn.models.ctbn.network import Network

MAX_ANSWER = 1_000_000
"""The most statistics and marginals. Each takes some hundreds of bytes on its way to JSON."""
MAX_PATH_ROWS = 1_000_000
_DEFAULT_TIMES = 0.25, 0.5, 0.75
"""The times of the marginals if the query gives none, as shares of T."""
LONG_WORK = 2e9
"""This many multiplications take long enough to show progress."""
MAX_STIFFNESS = 1e12
"""The limit on the greatest rate times T. Beyond it, a stay's ends cannot be told apart."""


class _Query(Part):
    name: str = ""
    T: Annotated[Time, Field(gt=0)]
    times: list[Time] | None = None
    evidence: tuple[EvidenceItem, ...] = ()


@dataclass(frozen=True, eq=False)
class Query:
    """A checked query."""

    name: str
    network: Network
    evidence: Observations
    """The evidence, as the rows of one user whose `end` is T."""
    times: Floats
    """The times at which marginals are wanted, ascending."""

    @property
    def quantities(self) -> int:
        """How many statistics and marginals the answer has."""
        return len(self.network.rates) + len(self.times) * int(self.network.structure.size.sum())

    def describe(self, row: int) -> str:
        """A row of the evidence in words, for a message."""
        variable = self.network.variables[self.evidence.variable[row]]
        verb = "jumps to" if self.evidence.kind[row] in (JUMP, ARRIVE) else "is"
        state = variable.states[self.evidence.state[row]]
        time = self.evidence.time[row]
        return f"{variable.name} {verb} {state!r} at time {time:g}"

    def check_paths(self, paths: int, statistics: Floats) -> None:
        """Refuse more paths than fit in memory, judging by the (cells,) expected statistics."""
        moves = self.network.diagonal != np.arange(len(statistics))
        rows = len(self.network.variables) + statistics[moves].sum()
        most = int(MAX_PATH_ROWS / rows)
        if paths > most:
            raise ConfigError(
                f"A path has about {rows:,.0f} starts and jumps, and an answer holds at most "
                f"{MAX_PATH_ROWS:,}. Ask for at most {most:,} paths."
            )

    def answer(self, marginals: list[Floats], statistics: Floats) -> dict[str, Any]:
        """The answer as JSON content.

        `marginals` has each variable's (times, states) chances, and `statistics` is (cells,).
        """
        network = self.network
        names = [variable.name for variable in self.network.variables]
        return {
            "format_version": FORMAT_VERSION,
            "model": self.name,
            "marginals": [
                {
                    "time": time,
                    "p": {
                        name: chances[row].tolist()
                        for name, chances in zip(names, marginals, strict=True)
                    },
                }
                for row, time in enumerate(self.times.tolist())
            ],
            "statistics": {
                names[index]: [
                    {
                        "given": list(given),
                        "dwell": matrix.diagonal().tolist(),
                        "transitions": (matrix - np.diag(matrix.diagonal())).tolist(),
                    }
                    for given, matrix in zip(network.given(index), cells, strict=True)
                ]
                for index, cells in enumerate(network.by_variable(statistics))
            },
        }


def load_query(content: Any) -> Query:
    """Build a query from JSON content, or raise a `DataError` that says what is wrong."""
    network = load_network(content)
    query = parse(_Query, content)
    evidence = load_evidence(query.evidence, network, query.T)
    times = np.sort(query.T * np.array(_DEFAULT_TIMES) if query.times is None else query.times)
    if (times > query.T).any():
        raise DataError(f"`times` goes past T, which is {query.T:g}. Raise T.")
    _check_size(network, query.T, len(times))
    return Query(query.name, network, evidence, times)


def _check_size(network: Network, length: float, times: int) -> None:
    if network.max_rate * length > MAX_STIFFNESS:
        raise DataError(
            f"The rates of {network.fastest_variable} are too fast for a T of {length:g}. "
            "Check that rates and times have the same unit."
        )
    statistics = len(network.rates)
    marginals = times * int(network.structure.size.sum())
    if statistics + marginals > MAX_ANSWER:
        raise DataError(
            f"The answer would have {statistics:,} statistics and {marginals:,} marginals, and "
            f"holds at most {MAX_ANSWER:,} in all. Give fewer `times`, states or parents."
        )
