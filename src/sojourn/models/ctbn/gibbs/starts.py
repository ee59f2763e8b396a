"""Where chains begin, and which evidence is to blame when they cannot."""

from bisect import bisect_left
from dataclasses import replace
from typing import NoReturn

import numpy as np

from sojourn.core.arrays import Bools, Keys
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.observations import HOLD, Observations, join_observations
from sojourn.models.ctbn.exact import posterior_paths, smooth
from sojourn.models.ctbn.exact_answer import impossible_evidence, suits_exact
from sojourn.models.ctbn.gibbs.blocks import gates, tied_groups
from sojourn.models.ctbn.gibbs.sampler import sample_paths
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.query import Query

_MOST_ROWS = 10_000_000
"""In the paths of all chains, which are held at once."""


def find_starts(query: Query, key: Keys, seed: int) -> list[Observations]:
    """A path that meets the evidence for each key."""
    if len(key) > (most := max(1, _MOST_ROWS // len(_search(query, key[:1], seed)[0].time))):
        raise ConfigError(
            f"The paths of {len(key):,} chains do not fit in memory. Ask for at most {most:,}."
        )
    paths = _searched(query, key, seed) or _by_groups(query, key, seed)
    return [paths.select(slice(chain, chain + 1)) for chain in range(len(key))]


def _search(query: Query, key: Keys, seed: int) -> tuple[Observations, Bools]:
    return sample_paths(query.network, query.evidence.select(np.zeros(len(key), int)), key, seed, 0)


def _searched(query: Query, key: Keys, seed: int) -> Observations | None:
    """A search that fails borrows another's path. That all fail proves nothing."""
    paths, failed = _search(query, key, seed)
    return None if failed.all() else paths.select(np.resize(np.flatnonzero(~failed), len(key)))


def _by_groups(query: Query, key: Keys, seed: int) -> Observations:
    """Only zero rates rule a path out, so groups that they do not tie can be solved apart."""
    groups = tied_groups(query.network)
    parts = [_restricted(query, group) for group in groups]
    exact = [suits_exact(part, len(key)) for part in parts]
    refused = [
        (part, row)
        for part, cheap in zip(parts, exact, strict=True)
        if cheap and (row := smooth(part.network, part.evidence).impossible_row[0]) >= 0
    ]
    if refused:
        raise impossible_evidence(*min(refused, key=lambda it: it[0].evidence.time[it[1]]))
    found = []
    for group, part, cheap in zip(groups, parts, exact, strict=True):
        if cheap:
            paths = posterior_paths(part.network, part.evidence, key[:1], seed, draws=len(key))[0]
        else:
            paths = _searched(part, key, seed) or _give_up(part, key, seed)
        found.append(paths._replace(variable=np.array(group, np.int32)[paths.variable]))
    rows = join_observations(found)
    chain = np.repeat(np.arange(len(rows.end)) % len(key), np.diff(rows.offsets))
    order = np.lexsort((rows.variable, rows.kind != HOLD, rows.time, chain))
    offsets = np.searchsorted(chain[order], np.arange(len(key) + 1))
    return Observations._make([offsets, *(it[order] for it in rows[1:-1]), rows.end[: len(key)]])


def _restricted(query: Query, group: list[int]) -> Query:
    """A group's variables and evidence, with one mild rate for every jump that is possible."""
    network, evidence, variables = query.network, query.evidence, []
    for index in group:
        variable, kept = network.variables[index], gates(network, index)
        size = len(variable.states)
        rates = variable.rates.reshape(*network.structure.size[list(variable.parents)], size, size)
        rates = rates[tuple(slice(None) if it in kept else 0 for it in variable.parents)]
        mild = (rates > 0).reshape(-1, size, size) / evidence.end[0]
        variables.append(replace(variable, parents=tuple(map(group.index, kept)), rates=mild))
    part, rows = Network(tuple(variables)), np.isin(evidence.variable, group)
    own = Observations._make(
        [np.array([0, rows.sum()]), *(it[rows] for it in evidence[1:-1]), evidence.end]
    )
    own = own._replace(variable=np.searchsorted(group, own.variable).astype(np.int32))
    return replace(query, network=part.with_rates(part.rates), evidence=own, times=np.empty(0))


def _give_up(query: Query, key: Keys, seed: int) -> NoReturn:
    evidence = query.evidence

    def fails_by(row: int) -> bool:
        early = evidence._replace(offsets=np.array([0, row + 1]), end=evidence.time[[row]])
        return _searched(replace(query, evidence=early), key, seed) is None

    row = bisect_left(range(len(evidence.time) - 1), True, key=fails_by)
    raise DataError(
        f"No path was found in which {query.describe(row)}, given the evidence before it. Zero "
        "rates tie too many variables to tell whether one exists. Check that evidence, add some "
        "that shows the route to it, or make those rates small instead of zero."
    )
