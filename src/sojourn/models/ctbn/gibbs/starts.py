"""Where chains begin, and which evidence is to blame when they cannot."""

from bisect import bisect_left
from dataclasses import replace
from operator import itemgetter
from typing import NoReturn

import numpy as np

from sojourn.core.arrays import Bools, Ints, Keys
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.observations import HOLD, Observations, join_observations
from sojourn.models.ctbn.exact import posterior_paths, smooth
from sojourn.models.ctbn.exact_answer import impossible_evidence, suits_exact
from sojourn.models.ctbn.gibbs.blocks import gates, tied_groups
from sojourn.models.ctbn.gibbs.sampler import sample_paths
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.query import Query

_MOST_ROWS = 10_000_000
"""The most rows in the paths of all chains, which are held at once."""


def find_starts(query: Query, key: Keys, seed: int) -> list[Observations]:
    """For each chain's `key`, a path that meets the evidence; or else a `DataError`."""
    trial, _ = _search(query, key[:1], seed)
    most = max(1, _MOST_ROWS // len(trial.time))
    if len(key) > most:
        raise ConfigError(
            f"The paths of {len(key):,} chains do not fit in memory. Ask for at most {most:,}."
        )
    paths = _search_or_borrow(query, key, seed) or _solve_by_groups(query, key, seed)
    return [paths.select(slice(chain, chain + 1)) for chain in range(len(key))]


def _search(query: Query, key: Keys, seed: int) -> tuple[Observations, Bools]:
    """Search at random for a path for each key, and say which searches failed."""
    copies = query.evidence.select(np.zeros(len(key), int))
    return sample_paths(query.network, copies, key, seed, sweeps=0)


def _search_or_borrow(query: Query, key: Keys, seed: int) -> Observations | None:
    """A path for each key, where a search that fails borrows another's path.

    The result is None if all fail, which does not prove the evidence impossible.
    """
    paths, failed = _search(query, key, seed)
    return None if failed.all() else paths.select(np.resize(np.flatnonzero(~failed), len(key)))


def _solve_by_groups(query: Query, key: Keys, seed: int) -> Observations:
    """A path for each key, put together from those of each group of tied variables.

    Only zero rates rule a path out, so the groups can be solved apart, and small ones exactly.
    """
    groups = tied_groups(query.network)
    parts = [_restricted(query, group) for group in groups]
    exact = [suits_exact(part, len(key)) for part in parts]
    errors = []
    for part, cheap in zip(parts, exact, strict=True):
        if cheap:
            [row] = smooth(part.network, part.evidence).impossible_row
            if row >= 0:
                errors.append((part.evidence.time[row], impossible_evidence(part, row)))
    if errors:
        _, earliest = min(errors, key=itemgetter(0))
        raise earliest
    found = []
    for group, part, cheap in zip(groups, parts, exact, strict=True):
        if cheap:
            paths, _ = posterior_paths(part.network, part.evidence, key[:1], seed, draws=len(key))
        else:
            paths = _search_or_borrow(part, key, seed) or _give_up(part, key, seed)
        found.append(paths._replace(variable=np.array(group, np.int32)[paths.variable]))
    rows = join_observations(found)
    chain = np.repeat(np.arange(len(rows.end)) % len(key), np.diff(rows.offsets))
    order = np.lexsort((rows.variable, rows.kind != HOLD, rows.time, chain))
    offsets = np.searchsorted(chain[order], np.arange(len(key) + 1))
    return _take_rows(rows, order, offsets)._replace(end=rows.end[: len(key)])


def _restricted(query: Query, group: list[int]) -> Query:
    """A group's variables and evidence, with one mild rate for every jump that is possible."""
    network = query.network
    evidence = query.evidence
    variables = []
    for index in group:
        variable = network.variables[index]
        gating = gates(network, index)
        size = len(variable.states)
        rates = variable.rates.reshape(*network.structure.size[list(variable.parents)], size, size)
        rates = rates[tuple(slice(None) if parent in gating else 0 for parent in variable.parents)]
        mild = (rates > 0).reshape(-1, size, size) / evidence.end[0]
        variables.append(replace(variable, parents=tuple(map(group.index, gating)), rates=mild))
    part = Network(tuple(variables))
    rows = np.isin(evidence.variable, group)
    group_evidence = _take_rows(evidence, rows, np.array([0, rows.sum()]))
    group_evidence = group_evidence._replace(
        variable=np.searchsorted(group, group_evidence.variable).astype(np.int32)
    )
    return replace(
        query, network=part.with_rates(part.rates), evidence=group_evidence, times=np.empty(0)
    )


def _take_rows(observations: Observations, rows: Ints | Bools, offsets: Ints) -> Observations:
    """The chosen `rows`, divided among users by new `offsets`."""
    return observations._replace(
        offsets=offsets,
        time=observations.time[rows],
        variable=observations.variable[rows],
        state=observations.state[rows],
        kind=observations.kind[rows],
    )


def _give_up(query: Query, key: Keys, seed: int) -> NoReturn:
    """Raise an error that names the first row of evidence that no search could meet."""
    evidence = query.evidence

    def fails_by(row: int) -> bool:
        early = evidence._replace(offsets=np.array([0, row + 1]), end=evidence.time[[row]])
        return _search_or_borrow(replace(query, evidence=early), key, seed) is None

    row = bisect_left(range(len(evidence.time) - 1), True, key=fails_by)
    raise DataError(
        f"No path was found in which {query.describe(row)}, given the evidence before it. Zero "
        "rates tie too many variables to tell whether one exists. Check that evidence, add some "
        "that shows the route to it, or make those rates small instead of zero."
    )
