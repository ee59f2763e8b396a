"""Errors in a log that show only once it has been read."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa

from sojourn.core.errors import DataError
from sojourn.history.catalog import Catalog
from sojourn.history.histories import Histories
from sojourn.history.readings import Reading
from sojourn.history.rejects import rejected_rows, reread
from sojourn.kernels.events.paths import Paths
from sojourn.sessions.spec import SessionSpec


def refuse_move(
    histories: Histories, paths: Paths, spec: SessionSpec, catalog: Catalog
) -> NoReturn:
    """Name the first forbidden move, and the user's last row up to it."""
    window, states = spec.window, spec.outcome.states
    forbidden = ~np.asarray(spec.outcome.permitted)[paths.state[:-1], paths.state[1:]]
    firsts = paths.offsets[(paths.offsets > 0) & (paths.offsets < len(paths.state))]
    forbidden[firsts - 1] = False
    spell = np.argmax(forbidden) + 1
    user = np.searchsorted(paths.offsets, spell, side="right") - 1
    at, clock = paths.position[spell], window.clock
    limit = clock.after(at) if clock.continuous else clock.start(int(at) + 1)
    own = slice(histories.offsets[user], histories.offsets[user + 1])
    name = histories.user_id[user].as_py()
    event = own.start + max(np.searchsorted(histories.time[own], limit) - 1, 0)
    place = _place(histories, event, name, spec, catalog) if own.stop > own.start else "[states]"
    raise DataError(
        f"{place}: user {name!r} moves from {states[paths.state[spell - 1]]!r} to "
        f"{states[paths.state[spell]]!r}, which [states].allowed does not list. "
        "Add that transition or correct the row."
    )


def _place(histories: Histories, event: int, name: str, spec: SessionSpec, catalog: Catalog) -> str:
    source, instant = catalog.sources[histories.source[event]], histories.time[event]
    table = spec.job.tables["input"][0]
    for events, row in reread(table, catalog, source, lambda it: it.first <= instant <= it.last):
        then = np.flatnonzero(events.time == instant)
        names = events.user.take(then).cast(pa.string()).to_pylist()
        if name in names:
            return f"{source.path}, row {row[then[names.index(name)]]}"
    return source.path


def refuse_empty(table: str, readings: Sequence[Reading]) -> NoReturn:
    for rejects in rejected_rows(readings):
        first = rejects.slice(0, 1).to_pylist()[0]
        cure = f"Check the columns named in [{table}]"
        if "time" in first["reason"]:
            cure += ', and set time_format: a strptime pattern, or "number" for a numeric axis'
        raise DataError(
            f"Every row was rejected. The first is {first['file']}, row {first['row']}: "
            f"{first['reason']} ({first['value']!r}). {cure}."
        )
    if any(it.piece.filtered for it in readings):
        raise DataError(f"No row passes [{table}].where. Check its values.")
    raise DataError(f"There are no rows in [{table}].path. Check it.")
