"""Maximum likelihood with one segment and no features. It finds the boundaries for every fit."""

from functools import partial

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.inference.newton import covariance, resolution
from sojourn.models.features import Encoding
from sojourn.models.mixture.evidence import Batch
from sojourn.models.mixture.fit.objective import ROUGH, TETHER, Estimate, Prior, climb_blocks
from sojourn.models.mixture.fit.population import Population, Sweep, sweep_batches
from sojourn.models.mixture.fit.survey import Survey, Totals
from sojourn.models.mixture.layout import Layout


def fit_pooled(population: Population, found: Survey) -> Estimate:
    layout = population.layout
    starts = _candidates(layout, found.totals)
    count, size, width = len(starts), len(layout.sizes), layout.width
    blocks, start = np.tile(np.arange(size), count), starts.reshape(-1, width)
    observed = np.zeros((size, width), bool)
    observed[layout.block, layout.line] = found.totals.exposure > 0
    observed[:, 0] = observed.any(axis=1)
    free = np.isfinite(start) & observed[blocks]
    everyone: Sweep
    if found.evidence is not None:
        everyone = partial(sweep_batches, [Batch(np.ones((1, 0)), found.evidence)])
    else:
        everyone = population.everyone(Encoding())
        # The plain chain starts at its optimum, which a sample would only spoil.
        tether = Prior(start, TETHER * free, free & (start[:, :1] > -np.inf))
        sample = population.some(slice(None), Encoding())
        start = climb_blocks(sample, blocks, start, tether, width, ROUGH).points
    maxima = climb_blocks(everyone, blocks, start, Prior(start, 0.0 * free, free), width)

    values = maxima.values.reshape(count, size)
    highest = values.max(axis=0)
    best = np.argmax(values >= highest - resolution(highest), axis=0) * size + np.arange(size)
    return Estimate.of_blocks(
        width,
        maxima.points[best],
        covariance(maxima.hessians[best], free[best]),
        float(maxima.values[best].sum()),
        bool(maxima.converged.all()),
    )


def _candidates(layout: Layout, totals: Totals) -> Floats:
    """(candidates, blocks, width): where to start, the simplest first. Infinities stay.

    The slope at zero cannot tell whether there is spread: one very long history makes a local
    maximum there. So the limit always competes with a climb from inside.
    """
    continuous, mean = layout.graph.continuous, _pooled_mean(layout.graph, totals)
    starts = np.zeros(layout.shape(1 if layout.family == "markov" else 2, 1))[:, :-1, :, 0]
    with np.errstate(divide="ignore"):
        starts[:, layout.block, layout.line] = np.log(mean if continuous else mean / (1 - mean))
    inside = continuous | (np.bincount(layout.block, totals.undecided) > 0)
    starts[-1, :, 0] = np.where(inside, 0, np.inf)
    starts[0, :, 0] = -np.inf
    return starts


def _pooled_mean(graph: Graph, totals: Totals) -> Floats:
    """The plain chain. With no data, users stay; if they cannot, their moves are equally likely."""
    mean = np.zeros(len(graph.edges))
    if not graph.continuous:
        for edge, (source, target) in enumerate(graph.edges):
            targets = graph.allowed[source]
            mean[edge] = source == target if targets[source] else 1 / targets[target:].sum()
    return np.divide(totals.counts, totals.exposure, out=mean, where=totals.exposure > 0)
