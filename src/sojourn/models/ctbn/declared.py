"""What a job says of its network, before anything is learned."""

from typing import NamedTuple

from sojourn.core.arrays import Bools


class DeclaredVariable(NamedTuple):
    """One variable."""

    name: str
    states: tuple[str, ...]
    parents: tuple[int, ...] | None
    """None if they are to be learned."""
    allowed: Bools | None
    """(states, states): its possible jumps, if the job lists them."""
