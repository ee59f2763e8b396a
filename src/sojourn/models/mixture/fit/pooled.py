"""Maximum likelihood with one segment and no features. It finds the boundaries for every fit."""

from functools import partial

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.inference.newton import covariance, resolution
from sojourn.models.features import Encoding
from sojourn.models.mixture.evidence import Batch
from sojourn.models.mixture.fit.objective import (
    ROUGH_TOLERANCE,
    TETHER,
    Estimate,
    Prior,
    climb_blocks,
)
from sojourn.models.mixture.fit.population import Population, Sweep, sweep_batches
from sojourn.models.mixture.fit.survey import Survey, Totals
from sojourn.models.mixture.layout import INTERCEPT, SCALE_LINE, WEIGHT_BLOCK, Layout


def fit_pooled(population: Population, surveyed: Survey) -> Estimate:
    """Climb each block from every candidate start, and keep the simplest of the best."""
    layout = population.layout
    starts = _candidates(layout, surveyed.totals)
    candidate_count, block_count, width = starts.shape
    blocks = np.tile(np.arange(block_count), candidate_count)
    start = starts.reshape(-1, width)
    observed = np.zeros((block_count, width), bool)
    observed[layout.block, layout.line] = surveyed.totals.exposure > 0
    observed[:, SCALE_LINE] = observed.any(axis=1)
    free = np.isfinite(start) & observed[blocks]
    everyone: Sweep
    if surveyed.evidence is not None:
        everyone = partial(sweep_batches, [Batch(np.ones((1, 0)), surveyed.evidence)])
    else:
        everyone = population.sweep_everyone(Encoding())
        # The plain chain starts at its optimum, which a sample would only spoil.
        tether = Prior(start, TETHER * free, free & (start[:, [SCALE_LINE]] > -np.inf))
        sample = population.sweep_sample(slice(None), Encoding())
        start = climb_blocks(sample, blocks, start, tether, width, ROUGH_TOLERANCE).points
    flat_prior = Prior(start, np.zeros(free.shape), free)
    maxima = climb_blocks(everyone, blocks, start, flat_prior, width)

    values = maxima.values.reshape(candidate_count, block_count)
    highest = values.max(axis=0)
    best = np.argmax(values >= highest - resolution(highest), axis=0) * block_count + np.arange(
        block_count
    )
    return Estimate.of_blocks(
        width,
        maxima.points[best],
        covariance(maxima.hessians[best], free[best]),
        float(maxima.values[best].sum()),
        bool(maxima.converged.all()),
    )


def _candidates(layout: Layout, totals: Totals) -> Floats:
    """Return (candidates, blocks, width) starts, simplest first. Infinite entries are held.

    The slope at zero cannot tell whether there is spread: one very long history makes a local
    maximum there. So the limit always competes with a climb from inside.
    """
    continuous = layout.graph.continuous
    mean = _pooled_mean(layout.graph, totals)
    count = 1 if layout.family == "markov" else 2
    starts = np.zeros(layout.shape(count, columns=1))[:, :WEIGHT_BLOCK, :, INTERCEPT]
    with np.errstate(divide="ignore"):
        starts[:, layout.block, layout.line] = np.log(mean if continuous else mean / (1 - mean))
    inside = continuous | (np.bincount(layout.block, totals.undecided) > 0)
    starts[-1, :, SCALE_LINE] = np.where(inside, 0, np.inf)
    starts[0, :, SCALE_LINE] = -np.inf
    return starts


def _pooled_mean(graph: Graph, totals: Totals) -> Floats:
    """Return (edges,) the means of the plain chain that fits the totals best.

    With no data, users stay; if they cannot, their moves are equally likely.
    """
    mean = np.zeros(len(graph.edges))
    if not graph.continuous:
        for edge, (source, target) in enumerate(graph.edges):
            targets = graph.allowed[source]
            mean[edge] = source == target if targets[source] else 1 / targets[target:].sum()
    return np.divide(totals.counts, totals.exposure, out=mean, where=totals.exposure > 0)
