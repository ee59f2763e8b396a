"""What a job says of its network, before anything is learned."""

from typing import NamedTuple

from sojourn.core.arrays import Bools


class DeclaredVariable(NamedTuple):
    """A variable of a network as the job declares it, without rates."""

    name: str
    states: tuple[str, ...]
    parents: tuple[int, ...] | None
    """The indices of its parents, or None if they are to be learned."""
    allowed: Bools | None
    """(states, states): its possible jumps, if the job lists them."""
