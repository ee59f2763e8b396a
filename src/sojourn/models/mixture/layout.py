"""Where a model's coefficients are, and what they mean.

They fill one array of (segments, blocks + 1, width, columns). A block is the edges that share a
spread: one edge, or in the Dirichlet family all of a state's. Its first line gives the log scale,
and the next give its edges' levels. The first line of the extra block gives the log of the
segment's weight. Each line is linear in the design, whose first column is the intercept. An
intercept is infinite on a boundary, and unused lines are zero.

A level is the log of an edge's mean rate or, in discrete time, the logit of its mean share of the
stick. The spread says how much users differ; `Mixing` defines both.

The scale is the spread, except for a lone stick (a block of one edge, in discrete time). There it
is `1 / sqrt(alpha * beta)`, which makes log alpha and log beta linear, as in the paper.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.graph import Graph
from sojourn.kernels.regression import linear

MixtureKind = Literal["markov", "dirichlet", "mixture"]
"""Users share one chain, or differ by a Dirichlet per state, or by a Beta or Gamma per edge."""

# Positions along the axes of the coefficients: of blocks, of lines and of columns.
WEIGHT_BLOCK = -1
WEIGHT_LINE = 0
SCALE_LINE = 0
FIRST_LEVEL_LINE = 1
INTERCEPT = 0

# For arithmetic, a stand-in for infinity that is off by about 1e-9 in any probability.
_MAX_SPREAD = 1e9


@dataclass(frozen=True, eq=False)
class Layout:
    """The arrangement of coefficients that a graph and a family call for."""

    graph: Graph
    family: MixtureKind

    @cached_property
    def block(self) -> Ints:
        """(edges,) the block that each edge belongs to."""
        sources = self.graph.edges[:, 0]
        if self.family == "dirichlet":
            return np.unique(sources, return_inverse=True)[1]
        return np.arange(len(sources))

    @cached_property
    def line(self) -> Ints:
        """(edges,) the line of each edge's level, within its block."""
        return 1 + np.arange(len(self.block)) - np.searchsorted(self.block, self.block)

    @cached_property
    def sizes(self) -> Ints:
        """(blocks,) the number of edges in each block."""
        return np.bincount(self.block)

    @property
    def width(self) -> int:
        """The number of lines kept for every block: the scale, and the largest block's levels."""
        return int(self.line.max(initial=1)) + 1

    def shape(self, segments: int, columns: int) -> tuple[int, int, int, int]:
        """Return the shape of the coefficients, including the extra block for the weights."""
        return segments, len(self.sizes) + 1, self.width, columns

    def moments(self, coefficients: Floats, design: Floats) -> tuple[Floats, Floats]:
        """Return one segment's mean and spread as in `Mixing`, each (edges, users or 1)."""
        values = parameters(coefficients[:WEIGHT_BLOCK], design)
        odds, spread = values[self.block, self.line], values[self.block, SCALE_LINE]
        if self.graph.continuous:
            return odds, spread
        certain = (odds == 0) | np.isinf(odds)
        # In a Dirichlet row, a stick's spread is the row's over the mean length left.
        for edge in np.flatnonzero(self.line > FIRST_LEVEL_LINE):
            spread[edge] = spread[edge - 1] * np.where(certain[edge - 1], 1, 1 + odds[edge - 1])
        spread[certain] = 0
        mean = np.divide(odds, 1 + odds, out=np.ones_like(odds), where=odds < np.inf)
        lone = self.sizes[self.block] == 1
        spread[lone] *= np.sqrt(mean[lone] / (1 + odds[lone]))
        return mean, spread

    def readable(self, coefficients: Floats) -> Floats:
        """Replace each log scale by the tangent of the log spread at the average user."""
        offset, slope = self._tangent(coefficients)
        result = coefficients.copy()
        result[..., SCALE_LINE, INTERCEPT] += offset
        result[..., SCALE_LINE, 1:] += slope[..., None] * coefficients[..., FIRST_LEVEL_LINE, 1:]
        return result

    def errors(self, coefficients: Floats, covariance: Floats) -> Floats:
        """Return standard errors of `readable` from each block's covariance; NaN where it is 0."""
        columns = coefficients.shape[-1]
        _, slope = self._tangent(coefficients)
        slope = slope[..., None]
        variance = covariance.diagonal(0, -2, -1).reshape(coefficients.shape).copy()
        scale_with_level = covariance.diagonal(columns, -2, -1)[..., :columns]
        variance[..., SCALE_LINE, :] += slope * (
            2 * scale_with_level + slope * variance[..., FIRST_LEVEL_LINE, :]
        )
        return np.sqrt(np.where(variance > 0, variance, np.nan))

    def _tangent(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return log spread less log scale, and its slope by the level.

        Each is (segments, blocks + 1), and zero except for a lone stick that is off the boundaries.
        """
        lone = np.append(self.sizes == 1, False) & (not self.graph.continuous)
        lone = lone & np.isfinite(coefficients[..., :2, INTERCEPT]).all(axis=-1)
        half_level = np.where(lone, coefficients[..., FIRST_LEVEL_LINE, INTERCEPT] / 2, 0)
        return -np.logaddexp(half_level, -half_level) * lone, -np.tanh(half_level) / 2


def parameters(coefficients: Floats, design: Floats) -> Floats:
    """Return each row's scale, then its odds or rates, as (sets, lines, rows or 1).

    `coefficients` is (sets, lines, columns) and `design` is (columns, rows). With no features, one
    result serves all rows.
    """
    with np.errstate(over="ignore"):
        values = np.exp(_predictors(coefficients, design), order="C")
    np.minimum(values[:, SCALE_LINE], _MAX_SPREAD, out=values[:, SCALE_LINE])
    return values


def log_weights(coefficients: Floats, design: Floats) -> Floats:
    """Return (segments, users or 1): each segment's log probability, given features alone."""
    logits = _predictors(coefficients[:, WEIGHT_BLOCK, WEIGHT_LINE], design)
    _, log_total = normalize(logits)
    return logits - log_total


def normalize(logits: Floats) -> tuple[Floats, Floats]:
    """Return the softmax of each column, NaN if all is impossible, and the log of its divisor."""
    with np.errstate(invalid="ignore", divide="ignore"):
        top = np.maximum(logits.max(axis=0), -1e300)
        shares = np.exp(logits - top)
        total = sum(shares)
        return shares / total, top + np.log(total)


def _predictors(coefficients: Floats, design: Floats) -> Floats:
    """Return the linear predictor of every line, with rows in place of columns."""
    if len(design) == 1:
        return coefficients
    lines = np.ascontiguousarray(coefficients).reshape(-1, len(design))
    return linear(lines, design).reshape(*coefficients.shape[:-1], design.shape[1])
