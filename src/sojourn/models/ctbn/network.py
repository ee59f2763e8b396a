"""A continuous-time Bayesian network: variables whose rates depend on their parents' states.

Cells, configurations and watched variables are defined in `sojourn.kernels.ctbn.network`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.errors import ConfigError
from sojourn.core.limits import MAX_CELLS
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.network import Structure, tally_paths
from sojourn.models.ctbn.declared import DeclaredVariable


@dataclass(frozen=True, eq=False)
class Variable:
    """One variable of a network, with its rates under each configuration of its parents."""

    name: str
    states: tuple[str, ...]
    parents: tuple[int, ...]
    """Their positions in the network. Cycles are allowed."""
    initial: Floats
    """(states,) the chances at time 0, when the variables are independent."""
    rates: Floats
    """(configurations, states, states): a generator for each, the last parent changing fastest."""


@dataclass(frozen=True, eq=False)
class Network:
    """The variables, and the flat arrays in which kernels take them."""

    variables: tuple[Variable, ...]

    @classmethod
    def of(cls, declared: Sequence[DeclaredVariable], parents: Sequence[tuple[int, ...]]) -> Self:
        """A network with these `parents`, uniform first states, and each allowed rate at 1."""
        variables = []
        for variable, parent_indices in zip(declared, parents, strict=True):
            size = len(variable.states)
            configurations = math.prod(len(declared[parent].states) for parent in parent_indices)
            if configurations * size**2 > MAX_CELLS:
                raise ConfigError(
                    f"{variable.name}'s parents have {configurations:,} configurations. "
                    "Give it fewer."
                )
            rates = np.ones((configurations, size, size))
            if variable.allowed is not None:
                rates *= variable.allowed
            initial = np.full(size, 1 / size)
            variables.append(
                Variable(variable.name, variable.states, parent_indices, initial, rates)
            )
        network = cls(tuple(variables))
        return network.with_rates(network.rates)

    @property
    def joint_size(self) -> int:
        """The number of joint states, each of which gives every variable a state."""
        return math.prod(len(variable.states) for variable in self.variables)

    @cached_property
    def max_rate(self) -> float:
        """An upper bound on the rate at which any joint state is left."""
        return float(sum(-variable.rates.min() for variable in self.variables))

    @property
    def fastest_variable(self) -> str:
        """The name of the variable with the greatest rate, and that rate, for a message."""
        variable = min(self.variables, key=lambda variable: variable.rates.min())
        return f"{variable.name} (up to {-variable.rates.min():g})"

    @cached_property
    def structure(self) -> Structure:
        size = np.array([len(variable.states) for variable in self.variables], np.int64)
        stride = np.zeros((len(size), len(size)), np.int64)
        for index, variable in enumerate(self.variables):
            for place, parent in enumerate(variable.parents):
                stride[index, parent] = size[list(variable.parents[place + 1 :])].prod()
        return Structure(
            size, np.cumsum([0, *(variable.rates.size for variable in self.variables)]), stride
        )

    @cached_property
    def rates(self) -> Floats:
        """(cells,) the rates of all variables, as kernels take them."""
        return np.concatenate([variable.rates.ravel() for variable in self.variables])

    @cached_property
    def initial(self) -> Floats:
        """(variables, states): the chances at time 0, padded with zeros."""
        most = self.structure.size.max()
        return np.array(
            [
                np.pad(variable.initial, (0, most - len(variable.states)))
                for variable in self.variables
            ],
            float,
        )

    @cached_property
    def diagonal(self) -> Ints:
        """(cells,) the diagonal cell of each cell's row."""
        blocks = self.by_variable(np.arange(len(self.rates), dtype=np.float64))
        rows = [block.diagonal(axis1=1, axis2=2).repeat(block.shape[1]) for block in blocks]
        return np.concatenate(rows).astype(np.int64)

    def by_variable(self, cells: Floats) -> list[Floats]:
        """Split (..., cells) into each variable's view, (..., configurations, states, states)."""
        parts = np.split(cells, self.structure.start[1:-1], axis=-1)
        pairs = zip(parts, self.variables, strict=True)
        return [part.reshape(*cells.shape[:-1], *variable.rates.shape) for part, variable in pairs]

    def with_rates(self, cells: Floats) -> Self:
        """The same graph with these (cells,) rates. Their diagonals are ignored and recomputed."""
        variables = []
        for variable, rates in zip(self.variables, self.by_variable(cells), strict=True):
            identity = np.eye(len(variable.states))
            moves = rates * (1 - identity)
            variables.append(
                replace(variable, rates=moves - identity * moves.sum(axis=2)[..., None])
            )
        return type(self)(tuple(variables))

    def given(self, variable: int) -> Iterator[tuple[str, ...]]:
        """The parents' states in each configuration."""
        return product(
            *(self.variables[parent].states for parent in self.variables[variable].parents)
        )

    def tally(self, paths: Observations, each: bool = False) -> Floats:
        """The counts and exposure of `paths`: (users, cells) with `each`, or else (1, cells).

        A variable adds to them only while it and all its parents are watched.
        """
        out = np.zeros((len(paths.end) if each else 1, len(self.rates)))
        tally_paths(self.structure, paths, out)
        return out
