"""Fitting a mixture, in stages that each start from the one before.

A survey totals the data. The pooled fit has one segment and no features. A regression then adds the
features, and EM adds further segments.
"""

from collections.abc import Sequence
from functools import partial
from typing import cast, get_args

import numpy as np

from sojourn.core.errors import ConfigError, DataError
from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.inference.passes import Partition, fold
from sojourn.models.mixture.fit.notes import describe_boundaries
from sojourn.models.mixture.fit.pooled import fit_pooled
from sojourn.models.mixture.fit.population import Population
from sojourn.models.mixture.fit.regression import fit_regression
from sojourn.models.mixture.fit.segments import SegmentFitter
from sojourn.models.mixture.fit.survey import combine_surveys, survey
from sojourn.models.mixture.layout import Layout, MixtureKind
from sojourn.models.mixture.model import MixtureModel

# 80 MB of second derivatives, of which a fit holds several copies.
_MAX_CURVATURES = 10_000_000


def fit_mixture(
    partitions: Sequence[Partition],
    graph: Graph,
    options: ModelOptions,
    *,
    threads: int | None = None,
    penalty: float | None = None,
) -> MixtureModel:
    """Fit to the users that the partitions load, whose moves `graph` must allow.

    `penalty` is the ridge on the effects of standardised features: 0 for none, or None to choose
    it from the data. A partition may be loaded many times, and few are in memory at once.
    """
    if not partitions:
        raise DataError("There are no partitions to fit a model to. Summarize some events first.")
    if penalty is not None and not 0 <= penalty < np.inf:
        raise ConfigError(f"The penalty is {penalty}. Give 0 or more, or None to have it chosen.")
    if options.family == "dirichlet" and graph.continuous:
        raise ConfigError('family = "dirichlet" needs periods. In continuous time use "mixture".')
    family = "mixture" if options.family == "auto" else options.family
    if family not in get_args(MixtureKind):
        raise ConfigError(f'family = "{family}" needs whole sequences. Fit it with `sojourn.fit`.')
    layout = Layout(graph, cast(MixtureKind, family))
    population = Population(partitions, layout, options.features, threads)
    encoding = population.encoding
    max_segments = _most_segments(layout, encoding.columns, options)

    surveyed = fold(partitions, partial(survey, layout), combine_surveys, threads)
    estimate = pooled = fit_pooled(population, surveyed)
    notes: list[str] = []
    if encoding.columns > 1:
        estimate = fit_regression(population, pooled, penalty)
    if options.segments != 1 and not pooled.covariance.any():
        notes.append("Fitted 1 segment, as users differ in none of their moves.")
    elif options.segments != 1:
        fitter = SegmentFitter(population, pooled, estimate, options.seed)
        segments = options.segments
        if segments == "auto":
            segments, reason = fitter.choose(max_segments)
            notes.append(reason)
        if segments > 1:
            estimate = fitter.fit(segments)
    boundaries = describe_boundaries(layout, encoding, surveyed.totals, estimate.coefficients)
    return MixtureModel(
        layout,
        encoding,
        estimate.coefficients,
        layout.errors(estimate.coefficients, estimate.covariance),
        np.array(estimate.shares),
        estimate.log_likelihood,
        estimate.converged and pooled.converged,
        (*boundaries, *notes, *estimate.notes),
        estimate.penalty,
    )


def _most_segments(layout: Layout, columns: int, options: ModelOptions) -> int:
    """Return how many segments fit in memory, or raise if the options ask for more."""
    _, blocks, width, _ = layout.shape(1, columns)
    most = _MAX_CURVATURES // (blocks * (width * columns) ** 2)
    if most < (1 if options.segments == "auto" else options.segments):
        raise ConfigError(
            f"A {layout.family} model of {len(layout.block):,} moves, with {columns - 1:,} columns "
            f"of features and segments = {options.segments}, is too large to fit. Use fewer "
            "features or segments, or list fewer moves in [states].allowed."
        )
    return most
