"""Turning a cohort's survival table into the log of users who would have given it.

A survival table has a row for each age, with the count, share or percentage still there.
"""

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats
from sojourn.core.config import Job
from sojourn.core.errors import DataError
from sojourn.core.limits import MAX_COHORT_SIZE
from sojourn.core.sections import AMOUNT, Input
from sojourn.sources.buffers import floats
from sojourn.sources.plan import plan_input, read_split

_USUAL_SIZE, _FINEST_SIZE = 1_000, 100_000
"""The least and the greatest size that is supposed for a cohort given as shares."""
_WHOLE_COHORT = (1, 100)
"""The figure for everyone, as a share and as a percentage."""


def cohort_log(job: Job, path: str | None) -> pa.Table:
    """Read the survival table at `path`, and return a log with two rows for each user.

    One is where the user starts, and the other where they leave or were last counted.
    """
    source = job.input
    step = float(job.model.period)
    age, surviving = _read_table(source, path)
    where = f"{source.path or 'The table'}: {source.surviving!r}"
    if age[0] == step and surviving[0] not in _WHOLE_COHORT and surviving[0] < 100:
        age, surviving = np.append(0, age), np.append(1 if surviving[0] < 1 else 100, surviving)
    elif age[0] != 0 and surviving[0] not in _WHOLE_COHORT:
        raise DataError(f"{where} starts at age {age[0]:g}. Add age 0, with the whole cohort.")
    gaps = np.flatnonzero(~np.isclose(np.diff(age), step))
    if len(gaps):
        at = gaps[0]
        raise DataError(
            f"{where} goes from age {age[at]:g} to {age[at + 1]:g}, and the period is {step:g}. "
            "Give each age once. Use [input].where to pick one of several cohorts."
        )
    impossible = np.flatnonzero((np.diff(surviving) > 0) | (surviving[1:] < 0))
    if len(impossible):
        at = impossible[0]
        raise DataError(
            f"{where} goes from {surviving[at]:g} to {surviving[at + 1]:g} at age {age[at + 1]:g}. "
            "Those who leave a survival table never return. If they do, give the event log."
        )
    if len(age) < 2 or surviving[0] <= 0:
        raise DataError(f"{where} needs a cohort at two ages or more. Add rows.")
    size = source.cohort_size or _cohort_size(surviving)
    alive = np.rint(surviving / surviving[0] * size).astype(np.int64)
    # Users are in the order in which they leave, and those who never do come last.
    last_age = np.repeat(np.append(age[1:], age[-1]), np.append(-np.diff(alive), alive[-1]))
    state = np.append(np.zeros(size, np.int8), np.arange(size) < size - alive[-1])
    return pa.table(
        {
            source.user: np.tile(np.arange(1, size + 1), 2),
            source.time: np.append(np.full(size, age[0]), last_age),
            source.state: pa.array([job.states.active, job.states.inactive]).take(state),
        }
    )


def _read_table(source: Input, path: str | None) -> tuple[Floats, Floats]:
    """Return the ages in order and the figure at each, without ages that have no figure yet."""
    column = str(source.surviving)
    # The table is read as a log in which the age is both user and time, and the figure an amount.
    columns = {"path": path, "user": source.time, "state": None, "amount": column}
    plan = plan_input(source.model_copy(update=columns))
    chunks = [events for split in plan.splits for events in read_split(split)]
    faults = [fault for events in chunks for fault in events.rejects.to_pylist()]
    if faults:
        fault = faults[0]
        raise DataError(
            f"{source.path}, row {fault['row'] + 1}: {fault['reason']} ({fault['value']!r}). "
            "Each row of a survival table needs a number for the age and one for the share."
        )
    age = np.concatenate([np.empty(0), *(events.time for events in chunks)])
    surviving = np.concatenate(
        [np.empty(0), *(floats(events.features[AMOUNT]) for events in chunks)]
    )
    has_figure = ~np.isnan(surviving)
    age, surviving = age[has_figure], surviving[has_figure]
    if not len(age):
        raise DataError(f"{source.path} has no figure in {column!r}. Check [input].")
    order = np.argsort(age)
    return age[order], surviving[order]


def _cohort_size(surviving: Floats) -> int:
    """Return the count at the start or, for shares, the least round size that gives whole users."""
    if surviving[0] not in _WHOLE_COHORT and (surviving == np.rint(surviving)).all():
        return int(min(surviving[0], MAX_COHORT_SIZE))
    size = _USUAL_SIZE
    share = surviving / surviving[0]
    while size < _FINEST_SIZE and not np.allclose(
        share * size, np.rint(share * size), rtol=0, atol=1e-6
    ):
        size *= 10
    return size
