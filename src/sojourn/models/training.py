"""What a family is given to fit a model to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.core.sections import CalendarOptions
from sojourn.core.statistics import Statistics
from sojourn.inference.passes import Partition
from sojourn.models.ctbn.declared import DeclaredVariable


@dataclass(frozen=True, eq=False)
class Training:
    """Users as they stood at one date, and the moves that they were seen to make."""

    partitions: Sequence[Partition]
    """Loaders of everyone's counts and exposure, for a family that makes passes over all users."""
    draw_sample: Callable[[], Statistics]
    graph: Graph
    """The moves that the job lists or, if it lists none, those that were seen."""
    moves_are_listed: bool
    exposure: Floats
    """(states,) summed over all the users."""
    variables: Sequence[DeclaredVariable]
    """What the job says of each of a network's variables."""
    threads: int | None
    calendar: CalendarOptions = field(default_factory=CalendarOptions)
    split: tuple[str, ...] = ()
    """The columns whose values make the groups that are each to be modelled as themselves."""

    @cached_property
    def sample(self) -> Statistics:
        """As many users as the family asks for, with their sequences or observations."""
        return self.draw_sample()

    @cached_property
    def possible(self) -> Graph:
        """The graph with any move out of a state that is ever left, unless moves are listed."""
        if self.moves_are_listed:
            return self.graph
        stays = np.eye(len(self.graph.states), dtype=bool)
        is_left = (self.graph.allowed & ~stays).any(axis=1, keepdims=True)
        allowed = is_left & ~stays if self.graph.continuous else is_left | stays
        return replace(self.graph, allowed=allowed)
