"""Reading a saved renewal model."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from sojourn.core.graph import Graph
from sojourn.core.limits import MAX_STATES
from sojourn.models.renewal.model import FORMAT_VERSION, RenewalModel
from sojourn.models.renewal.terms import MAX_COEFFICIENT, Stick, Terms
from sojourn.models.renewal.version_1 import upgrade
from sojourn.models.saved import Header, parse_saved


class _Saved(Header):
    """The keys of model.json that are read. Its effects are for people, and follow from these."""

    states: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_STATES)]
    allowed: list[set[int]]
    terms: Terms
    sticks: tuple[Stick, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Kernels check no bounds, so every index is checked here."""
        known = set(range(len(self.states)))
        named = set[int]().union(*self.allowed, *(stick.watched for stick in self.sticks))
        if len(self.allowed) != len(known) or not named <= known:
            raise ValueError("its moves name states that it lacks")
        expected = []
        for source, targets in enumerate(self.allowed):
            first = next((stick for stick in self.sticks if stick.source == source), None)
            order = (first.target, *first.rivals) if first else tuple(targets)
            if sorted(order) != sorted(targets):
                raise ValueError("its sticks are not those that its moves call for")
            expected += [
                (source, target, order[rank + 1 :]) for rank, target in enumerate(order[:-1])
            ]
        if expected != [(stick.source, stick.target, stick.rivals) for stick in self.sticks]:
            raise ValueError("its sticks are not those that its moves call for")
        watched_counts = {(stick.source, len(stick.watched)) for stick in self.sticks}
        if len(watched_counts) > len({stick.source for stick in self.sticks}):
            raise ValueError("a state's sticks do not watch as many states as each other")
        shared = [stick.shared for stick in self.sticks if stick.shared]
        if len({(odds.split, odds.groups) for odds in shared}) > 1:
            raise ValueError("its sticks do not have the same groups as each other")
        for stick in self.sticks:
            widths = self.terms.widths(stick)
            sizes = {block: len(values) for block, values in stick.coefficients.items()}
            if not sizes.items() <= widths.items() or len(stick.errors) != sizes.get("features", 0):
                raise ValueError("coefficients are not those that its terms call for")
            if any(
                abs(value) > MAX_COEFFICIENT
                for block in stick.coefficients.values()
                for value in block
            ):
                raise ValueError("a coefficient is impossible")
        return self


def load_renewal(content: dict[str, Any]) -> RenewalModel:
    """The inverse of `RenewalModel.to_dict`. Keys that it does not know are ignored."""
    if content.get("format_version") == 1:
        content = upgrade(content)
    saved = parse_saved(_Saved, content, FORMAT_VERSION)
    allowed = np.array(
        [[state in row for state in range(len(saved.states))] for row in saved.allowed]
    )
    graph = Graph(saved.states, allowed, continuous=False)
    return RenewalModel(
        graph, saved.terms, saved.sticks, saved.log_likelihood, saved.converged, saved.notes
    )
