"""A continuous-time Bayesian network."""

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
from sojourn.models.ctbn.declared import Declared


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    states: tuple[str, ...]
    parents: tuple[int, ...]
    """Positions in the network. Cycles are allowed."""
    initial: Floats
    """(states,) at time 0, when variables are independent."""
    rates: Floats
    """(configurations, states, states): a generator for each, the last parent changing fastest."""


@dataclass(frozen=True, eq=False)
class Network:
    variables: tuple[Variable, ...]

    @classmethod
    def of(cls, declared: Sequence[Declared], parents: Sequence[tuple[int, ...]]) -> Self:
        """With uniform starts, and a rate of 1 for each jump that is not ruled out."""
        variables = []
        for it, own in zip(declared, parents, strict=True):
            size, count = len(it.states), math.prod(len(declared[parent].states) for parent in own)
            if count * size**2 > MAX_CELLS:
                raise ConfigError(
                    f"{it.name}'s parents have {count:,} configurations. Give it fewer."
                )
            rates = np.ones((count, size, size)) * (1 if it.allowed is None else it.allowed)
            variables.append(Variable(it.name, it.states, own, np.full(size, 1 / size), rates))
        network = cls(tuple(variables))
        return network.with_rates(network.rates)

    @property
    def joint_size(self) -> int:
        return math.prod(len(variable.states) for variable in self.variables)

    @cached_property
    def pace(self) -> float:
        """No joint state is left at a greater rate."""
        return float(sum(-variable.rates.min() for variable in self.variables))

    @property
    def fastest(self) -> str:
        """The variable with the greatest rate, for a message."""
        variable = min(self.variables, key=lambda it: it.rates.min())
        return f"{variable.name} (up to {-variable.rates.min():g})"

    @cached_property
    def structure(self) -> Structure:
        size = np.array([len(variable.states) for variable in self.variables], np.int64)
        stride = np.zeros((len(size), len(size)), np.int64)
        for index, variable in enumerate(self.variables):
            for place, parent in enumerate(variable.parents):
                stride[index, parent] = size[list(variable.parents[place + 1 :])].prod()
        return Structure(size, np.cumsum([0, *(it.rates.size for it in self.variables)]), stride)

    @cached_property
    def rates(self) -> Floats:
        """(cells,) as `sojourn.kernels.ctbn.network` lays them out."""
        return np.concatenate([variable.rates.ravel() for variable in self.variables])

    @cached_property
    def initial(self) -> Floats:
        """(variables, states), padded with zeros."""
        most = self.structure.size.max()
        return np.array(
            [np.pad(it.initial, (0, most - len(it.states))) for it in self.variables], float
        )

    @cached_property
    def diagonal(self) -> Ints:
        """(cells,) the diagonal cell of each one's row."""
        blocks = self.by_variable(np.arange(len(self.rates)) * 1.0)
        rows = [it.diagonal(axis1=1, axis2=2).repeat(it.shape[1]) for it in blocks]
        return np.concatenate(rows).astype(np.int64)

    def by_variable(self, cells: Floats) -> list[Floats]:
        """From (..., cells) to views of (..., configurations, states, states)."""
        parts = np.split(cells, self.structure.start[1:-1], axis=-1)
        pairs = zip(parts, self.variables, strict=True)
        return [part.reshape(*cells.shape[:-1], *it.rates.shape) for part, it in pairs]

    def with_rates(self, cells: Floats) -> Self:
        """Diagonals are recomputed."""
        variables = []
        for variable, given in zip(self.variables, self.by_variable(cells), strict=True):
            stays = np.eye(len(variable.states))
            moves = given * (1 - stays)
            variables.append(replace(variable, rates=moves - stays * moves.sum(axis=2)[..., None]))
        return type(self)(tuple(variables))

    def given(self, variable: int) -> Iterator[tuple[str, ...]]:
        """The parents' states in each configuration."""
        return product(*(self.variables[it].states for it in self.variables[variable].parents))

    def tally(self, paths: Observations, each: bool = False) -> Floats:
        """(users or 1, cells): jumps and time spent, where a variable and parents are watched."""
        out = np.zeros((len(paths.end) if each else 1, len(self.rates)))
        tally_paths(self.structure, paths, out)
        return out
