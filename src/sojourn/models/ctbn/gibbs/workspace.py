"""The memory that sweeps work in, under one cap for all the threads of a process."""

import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.errors import DataError
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.gibbs.blanket import Blocks, Path, Workspace
from sojourn.kernels.ctbn.gibbs.inversion import SPARE_TERMS

Result = TypeVar("Result")

_MAX_BYTES = 2**29
_bytes_in_use: list[int] = []
_memory_freed = threading.Condition()


def with_workspace(blocks: Blocks, jumps: int, work: Callable[[Path, Workspace], Result]) -> Result:
    """Call `work` with an empty path and a workspace, waiting until they fit under the cap.

    They hold about `jumps` jumps of each variable.
    """
    states = int(blocks.size.max())
    size = 8 * jumps * (2 * len(blocks.cell_stride) + states**2 + 10 * states + 20)
    if size > _MAX_BYTES:
        raise DataError(
            "The network's rates are too fast for this length of time: one path would not fit in "
            "memory. Check the unit of the rates, or shorten the time."
        )
    with _memory_freed:
        _memory_freed.wait_for(lambda: sum(_bytes_in_use) + size <= _MAX_BYTES)
        _bytes_in_use.append(size)
    try:
        return work(*_allocate(blocks, jumps))
    finally:
        with _memory_freed:
            _bytes_in_use.remove(size)
            _memory_freed.notify_all()


def _allocate(blocks: Blocks, jumps: int) -> tuple[Path, Workspace]:
    count = len(blocks.cell_stride)
    states = int(blocks.size.max())
    steps = 8 * jumps
    path = Path(
        time=np.zeros((count, jumps)),
        state=np.zeros((count, jumps), np.int64),
        length=np.ones(count, np.int64),
        random=np.zeros(1, np.uint64),
    )
    return path, Workspace(
        span_start=np.zeros(jumps + 1),
        bound=np.zeros(jumps),
        matrix=np.zeros((jumps, states**2)),
        weight=np.zeros((jumps, states)),
        target=np.zeros((jumps, states), np.int64),
        step_time=np.zeros(steps),
        scale=np.zeros(steps),
        first_step=np.zeros(jumps + 1, np.int64),
        future=np.zeros((steps, states)),
        terms=np.zeros((states + SPARE_TERMS, states)),
        chance=np.zeros((2, states)),
        cursor=np.zeros(count, np.int64),
        watched=np.zeros(count, np.int64),
        cell=np.zeros(count, np.int64),
        work=np.zeros(1),
    )


def blank_paths(end: Floats, rows: int) -> Observations:
    """Paths with no rows yet for users with these `end` times, with capacity for `rows` in all."""
    variable, state, kind = np.zeros((3, rows), np.int32)
    offsets = np.zeros(len(end) + 1, np.int64)
    return Observations(offsets, np.zeros(rows), variable, state, kind, end)
