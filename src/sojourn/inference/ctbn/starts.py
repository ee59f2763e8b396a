"""Where chains begin, and which evidence is to blame when they cannot."""

from bisect import bisect_left

import numpy as np

from sojourn.core.arrays import Bools, Keys
from sojourn.core.errors import DataError
from sojourn.core.observations import Observations
from sojourn.inference.ctbn.gibbs import sample_paths
from sojourn.models.ctbn.query import Query


def find_starts(query: Query, key: Keys, seed: int) -> list[Observations]:
    """A path that meets the evidence for each key. A search that fails borrows another's."""
    paths, failed = _search(query, query.evidence, key, seed)
    if failed.all():
        raise DataError(_blame(query, key, seed))
    found = np.flatnonzero(~failed)
    return [paths.select(found[[chain % len(found)]]) for chain in range(len(key))]


def _search(
    query: Query, evidence: Observations, key: Keys, seed: int
) -> tuple[Observations, Bools]:
    return sample_paths(query.network, evidence.select(np.zeros(len(key), int)), key, seed, 0)


def _blame(query: Query, key: Keys, seed: int) -> str:
    evidence = query.evidence

    def fails_by(row: int) -> bool:
        early = evidence._replace(offsets=np.array([0, row + 1]), end=evidence.time[[row]])
        return bool(_search(query, early, key, seed)[1].all())

    row = bisect_left(range(len(evidence.time) - 1), True, key=fails_by)
    return (
        f"The evidence is impossible: no path was found in which {query.describe(row)}, given the "
        "evidence before it. Correct that evidence, or the zero rates that rule it out."
    )
