"""The layout in which prediction kernels take a transition graph."""

from typing import NamedTuple

from sojourn.core.arrays import Ints


class Moves(NamedTuple):
    """Every allowed move in row-major order, all int64.

    A state that is never left, and every state in continuous time, has a move to itself.
    """

    source: Ints
    """(moves,) the state that each move leaves."""
    target: Ints
    """(moves,) the state that each move enters."""
    edge: Ints
    """The move's column in the parameters, or -1 for the one per state that takes the rest."""
    leaving: Ints
    """(states + 1,): the moves from state i are `range(leaving[i], leaving[i + 1])`."""
    by_target: Ints
    """The moves, sorted by target."""
    entering: Ints
    """(states + 1,): the moves into state j are `by_target[entering[j] : entering[j + 1]]`."""
