"""Reading a saved mixture model, and checking that it is consistent."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from sojourn.core.graph import Graph
from sojourn.core.limits import MAX_SEGMENTS, MAX_STATES
from sojourn.models.features import Encoding
from sojourn.models.mixture.layout import INTERCEPT, WEIGHT_BLOCK, Layout, MixtureKind
from sojourn.models.mixture.model import MixtureModel
from sojourn.models.saved import Header, parse_saved

_MAX_COEFFICIENT = 300
"""Coefficients are logarithms, and this bound keeps a product of two ratios finite."""


class _SavedSegment(BaseModel):
    share: Annotated[float, Field(ge=0, le=1)]


class _SavedMixture(Header):
    """The fields that are read back. The effects are written for people, and follow from these."""

    family: MixtureKind
    continuous: bool
    states: Annotated[tuple[str, ...], Field(max_length=MAX_STATES)]
    allowed: dict[str, set[str]]
    segments: Annotated[list[_SavedSegment], Field(min_length=1, max_length=MAX_SEGMENTS)]
    encoding: Encoding
    penalty: tuple[FiniteFloat, FiniteFloat] | None
    coefficients: list[float]
    errors: list[float]

    @property
    def layout(self) -> Layout:
        states = self.states
        moves = [target in self.allowed[source] for source in states for target in states]
        allowed = np.array(moves, bool).reshape(len(states), len(states))
        return Layout(Graph(states, allowed, self.continuous), self.family)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape(len(self.segments), self.encoding.columns)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        named = set(self.allowed).union(*self.allowed.values())
        if not sorted(self.allowed) == sorted(named) == sorted(self.states):
            raise ValueError("allowed and states name different states")
        if self.continuous and (
            self.family == "dirichlet" or self.layout.graph.allowed.diagonal().any()
        ):
            raise ValueError("its family or its moves are impossible in continuous time")
        if not len(self.coefficients) == len(self.errors) == np.prod(self.shape):
            raise ValueError("coefficients are not those that its moves and features call for")
        coefficients = np.reshape(self.coefficients, self.shape)
        # An intercept on a boundary is rightly infinite, except that no rate may be.
        intercepts = coefficients[:, :WEIGHT_BLOCK, :, INTERCEPT]
        intercepts[np.isneginf(intercepts) if self.continuous else np.isinf(intercepts)] = 0
        if not (np.abs(coefficients) <= _MAX_COEFFICIENT).all():
            raise ValueError("a coefficient is impossible")
        return self


def load_mixture(content: Any) -> MixtureModel:
    """Rebuild a model from the result of `MixtureModel.to_dict`, ignoring unknown keys."""
    saved = parse_saved(_SavedMixture, content)
    return MixtureModel(
        saved.layout,
        saved.encoding,
        np.reshape(saved.coefficients, saved.shape),
        np.reshape(saved.errors, saved.shape),
        np.array([segment.share for segment in saved.segments]),
        saved.log_likelihood,
        saved.converged,
        saved.notes,
        saved.penalty,
    )
