"""The first pass: each edge's totals, and all of its evidence if that merges into little."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.statistics import Statistics
from sojourn.models.features import Encoding
from sojourn.models.mixture.evidence import Batch, Evidence, batches
from sojourn.models.mixture.layout import Layout

# 10 MB, on which one thread takes a Newton step in about the time of a pass's overhead.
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
    """By block, or None if there are more than `MAX_ROWS` distinct rows in all."""


def survey(layout: Layout, statistics: Statistics) -> Survey:
    parts = [
        Survey(_totals(batch), batch.evidence) for batch in batches(statistics, layout, Encoding())
    ]
    return combine_surveys(parts)


def combine_surveys(parts: list[Survey]) -> Survey:
    totals = Totals(*np.sum([part.totals for part in parts], axis=0))
    kept = [part.evidence for part in parts if part.evidence is not None]
    if len(kept) < len(parts):
        return Survey(totals, None)
    merged = [Evidence.merged(block) for block in zip(*kept, strict=True)]
    return Survey(totals, merged if sum(map(len, merged)) <= MAX_ROWS else None)


def _totals(batch: Batch) -> Totals:
    sums = [np.zeros((len(Totals._fields), 0))]
    for block in batch.evidence:
        counts = block.tallies[1:]
        exposure = block.tallies[0] - (counts.cumsum(axis=0) - counts)
        instant = counts * (exposure == 0)
        columns = counts - instant, exposure, (counts > 0) & (counts < exposure), instant
        sums.append((np.array(columns) * block.weights).sum(axis=2))
    return Totals(*np.hstack(sums))
