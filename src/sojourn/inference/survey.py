"""The first pass: each edge's totals, and all of its evidence if that merges into little."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.models.evidence import Evidence, gather_evidence

# 6 MB, on which one thread takes a Newton step in about the time of a pass's overhead.
MAX_ROWS = 250_000


class Totals(NamedTuple):
    """(edges,) sums over users."""

    counts: Floats
    exposure: Floats
    undecided: Floats
    """In discrete time, the users who took the edge at some chances and not at others."""
    instant: Floats
    """Jumps by users with no exposure, which are not in `counts`."""


@dataclass(frozen=True, eq=False)
class Survey:
    totals: Totals
    evidence: list[Evidence] | None
    """By edge, or None if there are more than `MAX_ROWS` distinct rows in all."""


def survey(graph: Graph, statistics: Statistics) -> Survey:
    totals = np.zeros((len(Totals._fields), len(graph.edges)))
    kept, rows = [], 0
    for edge, evidence in enumerate(gather_evidence(statistics, graph)):
        if rows <= MAX_ROWS:
            evidence = evidence.merged()
            kept.append(evidence)
            rows += len(evidence)
        counts, exposure = evidence.counts, evidence.exposure
        instant = counts * (exposure == 0)
        columns = counts - instant, exposure, (counts > 0) & (counts < exposure), instant
        totals[:, edge] = [(column * evidence.weights).sum() for column in columns]
    return Survey(Totals(*totals), kept if rows <= MAX_ROWS else None)


def combine_surveys(parts: list[Survey]) -> Survey:
    totals = Totals(*np.sum([part.totals for part in parts], axis=0))
    kept = [part.evidence for part in parts if part.evidence is not None]
    if len(kept) < len(parts):
        return Survey(totals, None)
    merged = [Evidence.concatenate(edge).merged() for edge in zip(*kept, strict=True)]
    return Survey(totals, merged if sum(map(len, merged)) <= MAX_ROWS else None)
