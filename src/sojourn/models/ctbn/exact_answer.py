"""Answering a query exactly, where that is affordable."""

from typing import Any

import numpy as np

from sojourn.core import progress
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.observations import Observations
from sojourn.models.ctbn.exact import MAX_JOINT_STATES, estimate_cost, posterior_paths, smooth
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.query import LONG_WORK, Query

SMALL_WORK = 2e10
"""The most multiplications for which exact inference is the default: ten seconds or so."""
MAX_WORK = 2e12
MAX_BYTES = 1e9
"""Beyond either of these, exact inference is refused."""


def suits_exact(query: Query, paths: int = 0) -> bool:
    """Whether the exact answer, with that many posterior paths, is cheap."""
    return query.network.joint_size <= MAX_JOINT_STATES and _within(query, paths, SMALL_WORK)


def answer_exactly(query: Query, paths: int = 0, seed: int = 0) -> dict[str, Any]:
    """The query's answer as JSON content, with `paths` posterior paths drawn from `seed`."""
    network = query.network
    evidence = query.evidence
    if network.joint_size <= MAX_JOINT_STATES and not _within(query, paths, MAX_WORK):
        raise ConfigError(
            "Exact inference would take too long or too much memory: the rates are too fast for "
            "T, or there are too many times, observations or paths. Check the unit of the rates, "
            "ask for less, or use Gibbs sampling."
        )
    if network.joint_size <= MAX_JOINT_STATES and not _within(query, paths, LONG_WORK):
        progress.begin("Solving exactly")
    smoothed = smooth(network, evidence, query.times)
    if smoothed.impossible_row[0] >= 0:
        raise impossible_evidence(query, smoothed.impossible_row[0])
    answer = query.answer(smoothed.marginals, smoothed.statistics[0]) | {
        "log_evidence": float(smoothed.log_evidence[0]),
        "diagnostics": {"method": "exact", "converged": True, "joint_states": network.joint_size},
    }
    if paths:
        query.check_paths(paths, smoothed.statistics[0])
        drawn, _ = posterior_paths(network, evidence, np.zeros(1, np.uint64), seed, draws=paths)
        answer["paths"] = list_paths(network, drawn)
    return answer


def impossible_evidence(query: Query, row: int) -> DataError:
    """The error for a row of the query's evidence that cannot follow those before it."""
    return DataError(
        f"The evidence is impossible: that {query.describe(row)} cannot follow from the initial "
        "distribution and the evidence before it, or has a chance below 1e-250. Correct the "
        "evidence, or the rates that rule it out."
    )


def list_paths(network: Network, paths: Observations) -> list[dict[str, Any]]:
    """Whole paths, with each variable laid out as `path` evidence is."""
    listed = []
    for first, stop in zip(paths.offsets[:-1], paths.offsets[1:], strict=True):
        path: dict[str, Any] = {}
        columns = (
            column[first:stop].tolist() for column in (paths.time, paths.variable, paths.state)
        )
        for time, index, code in zip(*columns, strict=True):
            name = network.variables[index].name
            state = network.variables[index].states[code]
            if name in path:
                path[name]["transitions"].append({"time": time, "state": state})
            else:
                path[name] = {"initial": state, "transitions": []}
        listed.append(path)
    return listed


def _within(query: Query, paths: int, most_work: float) -> bool:
    """Whether the exact answer fits in memory and takes at most `most_work` multiplications."""
    with np.errstate(over="ignore", invalid="ignore"):
        work, memory = estimate_cost(query.network, query.evidence, query.times, paths)
    return work <= most_work and memory <= MAX_BYTES
