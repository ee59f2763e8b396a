"""A cohort's survival table, as the log of users who would have given it."""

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


def cohort_log(job: Job, path: str | None) -> pa.Table:
    """A row where each user starts, and one where they leave or were last counted."""
    source, step = job.input, float(job.model.period)
    age, surviving = _read(source, path)
    where = f"{source.path or 'The table'}: {source.surviving!r}"
    if age[0] == step and surviving[0] not in (1, 100) and surviving[0] < 100:
        age, surviving = np.append(0, age), np.append(1 if surviving[0] < 1 else 100, surviving)
    elif age[0] != 0 and surviving[0] not in (1, 100):
        raise DataError(f"{where} starts at age {age[0]:g}. Add age 0, with the whole cohort.")
    for at in np.flatnonzero(~np.isclose(np.diff(age), step))[:1]:
        raise DataError(
            f"{where} goes from age {age[at]:g} to {age[at + 1]:g}, and the period is {step:g}. "
            "Give each age once. Use [input].where to pick one of several cohorts."
        )
    for at in np.flatnonzero((np.diff(surviving) > 0) | (surviving[1:] < 0))[:1]:
        raise DataError(
            f"{where} goes from {surviving[at]:g} to {surviving[at + 1]:g} at age {age[at + 1]:g}. "
            "Those who leave a survival table never return. If they do, give the event log."
        )
    if len(age) < 2 or surviving[0] <= 0:
        raise DataError(f"{where} needs a cohort at two ages or more. Add rows.")
    size = source.cohort_size or _size(surviving)
    alive = np.rint(surviving / surviving[0] * size).astype(np.int64)
    last = np.repeat(np.append(age[1:], age[-1]), np.append(-np.diff(alive), alive[-1]))
    state = np.append(np.zeros(size, np.int8), np.arange(size) < size - alive[-1])
    return pa.table(
        {
            source.user: np.tile(np.arange(1, size + 1), 2),
            source.time: np.append(np.full(size, age[0]), last),
            source.state: pa.array([job.states.active, job.states.inactive]).take(state),
        }
    )


def _read(source: Input, path: str | None) -> tuple[Floats, Floats]:
    """In order of age, without the ages that have no figure yet."""
    column = str(source.surviving)
    columns = {"path": path, "user": source.time, "state": None, "amount": column}
    plan = plan_input(source.model_copy(update=columns))
    chunks = [events for split in plan.splits for events in read_split(split)]
    for fault in [it for events in chunks for it in events.rejects.to_pylist()]:
        raise DataError(
            f"{source.path}, row {fault['row'] + 1}: {fault['reason']} ({fault['value']!r}). "
            "Each row of a survival table needs a number for the age and one for the share."
        )
    rows = [np.array([it.time, floats(it.features[AMOUNT])]) for it in chunks]
    table = np.hstack([np.empty((2, 0)), *rows])
    table = table[:, ~np.isnan(table[1])]
    if not table.size:
        raise DataError(f"{source.path} has no figure in {column!r}. Check [input].")
    age, surviving = table[:, np.argsort(table[0])]
    return age, surviving


def _size(surviving: Floats) -> int:
    """The count at the start or, for shares, the least round number that gives whole users."""
    if surviving[0] not in (1, 100) and (surviving == np.rint(surviving)).all():
        return int(min(surviving[0], MAX_COHORT_SIZE))
    size, share = _USUAL_SIZE, surviving / surviving[0]
    while size < _FINEST_SIZE and not np.allclose(share * size, np.rint(share * size), 0, 1e-6):
        size *= 10
    return size
