"""Where a model's coefficients are, and what they mean.

They fill one array of (segments, blocks + 1, width, columns). A block is the edges that share a
spread: one edge, or in the Dirichlet family all of a state's. Its first line gives the log scale,
and the next give its edges' levels. The first line of the extra block gives the log of the
segment's weight. Each line is linear in the design, whose first column is the intercept. An
intercept is infinite on a boundary, and unused lines are zero.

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

# For arithmetic, a stand-in for infinity that is off by about 1e-9 in any probability.
_MAX_SPREAD = 1e9


@dataclass(frozen=True, eq=False)
class Layout:
    graph: Graph
    family: MixtureKind

    @cached_property
    def block(self) -> Ints:
        """(edges,) the block of each."""
        sources = self.graph.edges[:, 0]
        if self.family == "dirichlet":
            return np.unique(sources, return_inverse=True)[1]
        return np.arange(len(sources))

    @cached_property
    def line(self) -> Ints:
        """(edges,) the line of each one's level, in its block."""
        return 1 + np.arange(len(self.block)) - np.searchsorted(self.block, self.block)

    @cached_property
    def sizes(self) -> Ints:
        """(blocks,) how many edges each has."""
        return np.bincount(self.block)

    @property
    def width(self) -> int:
        return int(self.line.max(initial=1)) + 1

    def shape(self, segments: int, columns: int) -> tuple[int, int, int, int]:
        return segments, len(self.sizes) + 1, self.width, columns

    def moments(self, coefficients: Floats, design: Floats) -> tuple[Floats, Floats]:
        """One segment's mean and spread in the terms of `Mixing`, each (edges, users or 1)."""
        values = parameters(coefficients[:-1], design)
        odds, spread = values[self.block, self.line], values[self.block, 0]
        if self.graph.continuous:
            return odds, spread
        certain = (odds == 0) | np.isinf(odds)
        for edge in np.flatnonzero(self.line > 1):
            spread[edge] = spread[edge - 1] * np.where(certain[edge - 1], 1, 1 + odds[edge - 1])
        spread[certain] = 0
        mean = np.divide(odds, 1 + odds, out=np.ones_like(odds), where=odds < np.inf)
        lone = self.sizes[self.block] == 1
        spread[lone] *= np.sqrt(mean[lone] / (1 + odds[lone]))
        return mean, spread

    def readable(self, coefficients: Floats) -> Floats:
        """With each log scale replaced by the log spread's tangent at the average user."""
        offset, tilt = self._tangent(coefficients)
        result = coefficients.copy()
        result[..., 0, 0] += offset
        result[..., 0, 1:] += tilt[..., None] * coefficients[..., 1, 1:]
        return result

    def errors(self, coefficients: Floats, covariance: Floats) -> Floats:
        """Standard errors of `readable`, from each block's covariance. NaN where that is zero."""
        columns, tilt = coefficients.shape[-1], self._tangent(coefficients)[1][..., None]
        variance = covariance.diagonal(0, -2, -1).reshape(coefficients.shape).copy()
        shared = covariance.diagonal(columns, -2, -1)[..., :columns]
        variance[..., 0, :] += tilt * (2 * shared + tilt * variance[..., 1, :])
        return np.sqrt(np.where(variance > 0, variance, np.nan))

    def _tangent(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """For each segment and block, log spread less log scale, and its slope by the level."""
        lone = np.append(self.sizes == 1, False) & (not self.graph.continuous)
        lone = lone & np.isfinite(coefficients[..., :2, 0]).all(axis=-1)
        half = np.where(lone, coefficients[..., 1, 0] / 2, 0)
        return -np.logaddexp(half, -half) * lone, -np.tanh(half) / 2


def parameters(coefficients: Floats, design: Floats) -> Floats:
    """From (sets, lines, columns) to (sets, lines, rows or 1): the scale, then odds or rates."""
    with np.errstate(over="ignore"):
        values = np.exp(_predictors(coefficients, design), order="C")
    np.minimum(values[:, 0], _MAX_SPREAD, out=values[:, 0])
    return values


def log_weights(coefficients: Floats, design: Floats) -> Floats:
    """(segments, users or 1): the log probability of each segment, given features alone."""
    logits = _predictors(coefficients[:, -1, 0], design)
    return logits - normalize(logits)[1]


def normalize(logits: Floats) -> tuple[Floats, Floats]:
    """The softmax of each column, which is NaN if all is impossible, and the log of its divisor."""
    with np.errstate(invalid="ignore", divide="ignore"):
        top = np.maximum(logits.max(axis=0), -1e300)
        shares = np.exp(logits - top)
        total = sum(shares)
        return shares / total, top + np.log(total)


def _predictors(coefficients: Floats, design: Floats) -> Floats:
    if len(design) == 1:
        return coefficients
    lines = np.ascontiguousarray(coefficients).reshape(-1, len(design))
    return linear(lines, design).reshape(*coefficients.shape[:-1], design.shape[1])
