"""Maximum likelihood for the paper's mixtures and for the plain Markov chain."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.config import ModelOptions
from sojourn.core.errors import DataError
from sojourn.core.graph import Graph
from sojourn.inference.newton import maximize, resolution
from sojourn.inference.notes import describe_boundaries
from sojourn.inference.objective import Likelihood
from sojourn.inference.passes import Partition, fold
from sojourn.inference.survey import Totals, combine_surveys, survey
from sojourn.models.model import Family, Model
from sojourn.models.parameters import from_coefficients, to_coefficients


def fit(
    partitions: Sequence[Partition],
    graph: Graph,
    options: ModelOptions,
    *,
    threads: int | None = None,
) -> Model:
    """Fit to the users that the partitions load, whose moves `graph` must allow.

    Each partition is loaded once if the users' statistics merge into few distinct rows, and
    otherwise again for each Newton step.
    """
    if not partitions:
        raise DataError("There are no partitions to fit a model to. Summarize some events first.")
    family: Family = "mixture" if options.family == "auto" else options.family
    found = fold(partitions, partial(survey, graph), combine_surveys, threads)
    totals = found.totals
    likelihood = Likelihood(graph, found.evidence, partitions, threads)

    # An edge that was taken never, or at every chance, has a likelihood of 1 and nothing to solve.
    mean, spread = _pooled_mean(graph, totals), np.zeros(len(graph.edges))
    edges = np.flatnonzero(
        (totals.counts > 0) & (graph.continuous | (totals.counts < totals.exposure))
    )
    starts = _starting_spreads(family, graph, totals, edges)
    mean[edges], spread[edges], values, converged = _solve(likelihood, edges, mean[edges], starts)
    notes = describe_boundaries(graph, totals, edges, spread if family == "mixture" else None)
    return Model(graph, family, mean, spread, float(values.sum()), converged, notes)


def _pooled_mean(graph: Graph, totals: Totals) -> Floats:
    """The plain chain. With no data, users stay; if they cannot, their moves are equally likely."""
    mean = np.zeros(len(graph.edges))
    if not graph.continuous:
        for edge, (source, target) in enumerate(graph.edges):
            targets = graph.allowed[source]
            mean[edge] = source == target if targets[source] else 1 / targets[target:].sum()
    return np.divide(totals.counts, totals.exposure, out=mean, where=totals.exposure > 0)


def _starting_spreads(family: Family, graph: Graph, totals: Totals, edges: Ints) -> Floats:
    """(candidates, edges), the simplest first. Zero and infinity are limits, and stay as they are.

    The slope at zero cannot tell whether there is spread: one very long history makes a local
    maximum there. So the limit always competes with a climb from inside.
    """
    plain = np.zeros(len(edges))
    if family == "markov":
        return plain[None]
    inside = graph.continuous | (totals.undecided[edges] > 0)
    return np.stack([plain, np.where(inside, 1.0, np.inf)])


def _solve(
    likelihood: Likelihood, edges: Ints, mean: Floats, starts: Floats
) -> tuple[Floats, Floats, Floats, bool]:
    """Each edge's best mean, spread and log-likelihood, and whether every climb converged."""
    continuous = likelihood.graph.continuous
    owners, start = np.tile(edges, len(starts)), starts.ravel()
    inside = (start > 0) & np.isfinite(start)
    maxima = maximize(
        lambda problems, points: likelihood(owners[problems], points),
        to_coefficients(np.tile(mean, len(starts)), start, continuous),
        np.column_stack([np.ones_like(inside), inside]),
    )
    values = maxima.values.reshape(starts.shape)
    highest = values.max(axis=0)
    simplest = np.argmax(values >= highest - resolution(highest), axis=0)
    best = simplest * len(edges) + np.arange(len(edges))
    mean, spread = from_coefficients(maxima.points[best], continuous)
    spread = np.where(inside[best], spread, start[best])
    return mean, spread, maxima.values[best], bool(maxima.converged.all())
