"""Reading a saved model, which may come from another version or have been edited."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from sojourn.core.errors import DataError
from sojourn.core.graph import Graph
from sojourn.core.limits import MAX_STATES
from sojourn.models.model import FORMAT_VERSION, Family, Model

_Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Edge(BaseModel):
    """Alpha and beta are written for people; they cannot express the boundaries."""

    source: str
    target: str
    mean: _Size
    spread: _Size | None


class _Saved(BaseModel):
    family: Family
    continuous: bool
    log_likelihood: Annotated[float, Field(allow_inf_nan=False)]
    converged: bool
    notes: tuple[str, ...]
    states: Annotated[tuple[str, ...], Field(max_length=MAX_STATES)]
    allowed: dict[str, set[str]]
    edges: list[_Edge]

    @property
    def graph(self) -> Graph:
        states = self.states
        allowed = [target in self.allowed[source] for source in states for target in states]
        return Graph(states, np.array(allowed, bool).reshape(2 * [len(states)]), self.continuous)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        states = self.states
        if sorted(self.allowed) != sorted(states) or set().union(*self.allowed.values()) - {
            *states
        }:
            raise ValueError("allowed and states name different states")
        expected = [(states[source], states[target]) for source, target in self.graph.edges]
        if [(edge.source, edge.target) for edge in self.edges] != expected:
            raise ValueError("edges are not those that allowed calls for")
        for edge in self.edges:
            if self.continuous:
                valid = edge.spread is not None and edge.source != edge.target
            else:
                valid = 0 < edge.mean < 1 or (edge.mean <= 1 and edge.spread == 0)
            if not valid:
                raise ValueError(f"the edge from {edge.source!r} to {edge.target!r} is impossible")
        return self


def load_model(content: Any) -> Model:
    """The inverse of `Model.to_dict`. Keys that it does not know are ignored."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if version is None:
        raise DataError("This is not a saved model: it has no format_version. Use a model.json.")
    if version != FORMAT_VERSION:
        raise DataError(
            f"The model has format version {version!r}, but this sojourn reads {FORMAT_VERSION}. "
            "Upgrade sojourn, or fit the model again."
        )
    try:
        saved = _Saved.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        parts = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        reason = ": ".join(filter(None, parts))
        raise DataError(f"The saved model is damaged ({reason}). Fit it again.") from None
    return Model(
        saved.graph,
        saved.family,
        np.array([edge.mean for edge in saved.edges]),
        np.array([np.inf if edge.spread is None else edge.spread for edge in saved.edges]),
        saved.log_likelihood,
        saved.converged,
        saved.notes,
    )
