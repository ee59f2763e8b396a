"""How work in this process tells a display how far it is. With no listener, nothing happens."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Listener(Protocol):
    """A display, which receives every call of `begin` and `advance`."""

    def begin(self, step: str, total: float | None) -> None: ...

    def advance(self, amount: float) -> None: ...


# Not a context variable: Beam and Dask call from their own threads, with pickled functions.
_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Report progress to `listener` for the length of a `with` block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def begin(step: str, total: float | None = None) -> None:
    """Start a step, which ends the one before. `total` is its amount of work, if that is known."""
    for listener in _listeners:
        listener.begin(step, total)


def advance(amount: float) -> None:
    """Report more work done, in the unit of the current step's total."""
    for listener in _listeners:
        listener.advance(amount)
