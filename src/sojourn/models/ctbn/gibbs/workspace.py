"""The memory that sweeps work in, under one cap for all the threads of a process."""

import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.errors import DataError
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.gibbs.blanket import Blocks, Path, Room
from sojourn.kernels.ctbn.gibbs.inversion import SPARE_TERMS

Result = TypeVar("Result")

_MAX_BYTES = 2**29
_lent: list[int] = []
_returned = threading.Condition()


def in_room(blocks: Blocks, jumps: int, work: Callable[[Path, Room], Result]) -> Result:
    """Work on paths with about that many jumps of each variable, as soon as there is room."""
    states = int(blocks.size.max())
    size = 8 * jumps * (2 * len(blocks.step) + states**2 + 10 * states + 20)
    if size > _MAX_BYTES:
        raise DataError(
            "The network's rates are too fast for this length of time: one path would not fit in "
            "memory. Check the unit of the rates, or shorten the time."
        )
    with _returned:
        _returned.wait_for(lambda: sum(_lent) + size <= _MAX_BYTES)
        _lent.append(size)
    try:
        return work(*_make_room(blocks, jumps))
    finally:
        with _returned:
            _lent.remove(size)
            _returned.notify_all()


def _make_room(blocks: Blocks, jumps: int) -> tuple[Path, Room]:
    count, states, steps = len(blocks.step), int(blocks.size.max()), 8 * jumps
    path = Path(
        time=np.zeros((count, jumps)),
        state=np.zeros((count, jumps), np.int64),
        length=np.ones(count, np.int64),
        random=np.zeros(1, np.uint64),
    )
    return path, Room(
        edge=np.zeros(jumps + 1),
        bound=np.zeros(jumps),
        matrix=np.zeros((jumps, states**2)),
        weight=np.zeros((jumps, states)),
        target=np.zeros((jumps, states), np.int64),
        time=np.zeros(steps),
        scale=np.zeros(steps),
        first=np.zeros(jumps + 1, np.int64),
        future=np.zeros((steps, states)),
        terms=np.zeros((states + SPARE_TERMS, states)),
        chance=np.zeros((2, states)),
        cursor=np.zeros(count, np.int64),
        held=np.zeros(count, np.int64),
        cell=np.zeros(count, np.int64),
        work=np.zeros(1),
    )


def blank_paths(end: Floats, rows: int) -> Observations:
    """Users with no rows yet, and room for that many in all."""
    variable, state, kind = np.zeros((3, rows), np.int32)
    offsets = np.zeros(len(end) + 1, np.int64)
    return Observations(offsets, np.zeros(rows), variable, state, kind, end)
