"""From one table's events, spells or moves to paths."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats, Ints
from sojourn.core.errors import DataError
from sojourn.core.sections import END, TO
from sojourn.core.time import DAY
from sojourn.history.histories import Histories
from sojourn.kernels.events.paths import Machine, Paths, trace_paths
from sojourn.kernels.events.spells import resolve_spells, settle_ends
from sojourn.sessions.rules import IGNORED
from sojourn.sessions.spec import SessionSpec


def trace(histories: Histories, spec: SessionSpec, signup: Floats) -> tuple[Paths, Ints]:
    """The paths, and the rows as `trace_paths` counts them."""
    window, rules, source = spec.window, spec.rules, spec.job.input
    events, action = (histories.offsets, histories.time, histories.value), rules.action
    if source.to:
        events, action = _moves(histories, spec), np.append(action, np.int32(IGNORED))
    elif source.end:
        bridge = DAY if window.clock.timezone and not window.clock.continuous else 0.0
        offsets, start, value = events
        ends = spell_ends(histories, spec)
        events = resolve_spells(
            offsets, start, ends, value, action, len(action), bridge, window.as_of
        )
        action = np.append(action, np.int32(rules.inactive))
    # A state column says nothing of the time before a user's first row.
    waits = source.spells or not source.state
    machine = Machine(action, rules.active, rules.inactive, rules.times_out, waits)
    paths, rows = trace_paths(*events, signup, spec.axis, machine)
    if source.end:
        inside = (histories.time >= spec.axis.first) & (histories.time < window.as_of)
        rows = np.array([inside.sum(), 0, rows[2] * bool(source.to)])
    return paths, rows


def _moves(histories: Histories, spec: SessionSpec) -> tuple[Ints, Floats, Ints]:
    """An event at each end of a row. That of a row with no move only extends follow-up."""
    labels, start, end = spec.labels, histories.time, histories.features[END].to_numpy()
    target = pc.index_in(histories.features[TO].cast(pa.string()), pa.array(labels))
    target = target.fill_null(len(labels)).to_numpy()
    user = histories.user
    moved = np.flatnonzero((target < len(labels)) & (end < spec.window.as_of))
    moved = moved[np.lexsort((histories.value[moved], end[moved], start[moved], user[moved]))]
    alike = np.all([np.diff(it[moved]) == 0 for it in (user, start, end, histories.value)], axis=0)
    for row in moved[1:][alike & (np.diff(spec.rules.action[target[moved]]) != 0)][:1]:
        raise DataError(
            f"User {histories.user_id[user[row]].as_py()!r} moves from "
            f"{labels[histories.value[row]]!r} to several states at "
            f"{spec.window.clock.text(end[row])}. If there is a row for each possible move, set "
            "[input].status to the column that is 1 for the move that happened."
        )
    # A row that is still open at as_of shows that the user was followed until then.
    cut = (start < spec.window.as_of) & (end >= spec.window.as_of)
    end = np.where(cut, np.nextafter(spec.window.as_of, -np.inf), end)
    time, value = (
        np.append(start, end),
        np.append(histories.value, np.where(cut, len(labels), target)),
    )
    order = np.lexsort((time, np.tile(user, 2)))
    return 2 * histories.offsets, time[order], value[order].astype(np.uint16)


def spell_ends(histories: Histories, spec: SessionSpec) -> Floats:
    """Of each spell, as known before `as_of`: infinite if it is still open."""
    window, end = spec.window, histories.features[END].to_numpy().copy()
    clock = window.clock
    if clock.timezone and not clock.continuous:
        # An end on a period's last day, or in its last seconds, means "to the end of the period".
        following = window.starts[1:].searchsorted(end).clip(max=len(window.starts) - 2) + 1
        boundary = window.starts[following]
        last_day = spec.midnights[spec.midnights.searchsorted(boundary) - 1]
        whole = (end == last_day) & (clock.period != "day") | (boundary - end <= 2e6)
        end = np.where(whole, np.maximum(boundary, end), end)
    end[end >= window.as_of] = np.inf
    return settle_ends(histories.offsets, histories.time, end, histories.value)
