"""From one table's events or spells to paths."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.sections import END
from sojourn.core.time import DAY
from sojourn.kernels.paths import Machine, Paths, trace_paths
from sojourn.kernels.spells import resolve_spells, settle_ends
from sojourn.storage.history import Histories
from sojourn.transforms.recipe import Recipe


def trace(histories: Histories, recipe: Recipe, born: Floats) -> tuple[Paths, Ints]:
    """The paths, and the rows as `trace_paths` counts them."""
    window, rules = recipe.window, recipe.rules
    events, action = (histories.offsets, histories.time, histories.value), rules.action
    if recipe.job.input.end:
        bridge = DAY if window.clock.timezone and not window.clock.continuous else 0.0
        offsets, start, value = events
        ends = spell_ends(histories, recipe)
        events = resolve_spells(
            offsets, start, ends, value, action, len(action), bridge, window.as_of
        )
        action = np.append(action, np.int32(rules.inactive))
    # A state column says nothing of the time before a user's first row.
    waits = bool(recipe.job.input.end or not recipe.job.input.state)
    machine = Machine(action, rules.active, rules.inactive, rules.times_out, waits)
    paths, rows = trace_paths(*events, born, recipe.axis, machine)
    if recipe.job.input.end:
        inside = (histories.time >= window.first) & (histories.time < window.as_of)
        rows = np.array([inside.sum(), 0, 0])
    return paths, rows


def spell_ends(histories: Histories, recipe: Recipe) -> Floats:
    """Of each spell, as known before `as_of`: infinite if it is still open."""
    window, end = recipe.window, histories.features[END].to_numpy().copy()
    clock = window.clock
    if clock.timezone and not clock.continuous:
        # An end on a period's last day, or in its last seconds, means "to the end of the period".
        following = window.starts[1:].searchsorted(end).clip(max=len(window.starts) - 2) + 1
        boundary = window.starts[following]
        last_day = recipe.midnights[recipe.midnights.searchsorted(boundary) - 1]
        whole = (end == last_day) & (clock.period != "day") | (boundary - end <= 2e6)
        end = np.where(whole, np.maximum(boundary, end), end)
    end[end >= window.as_of] = np.inf
    return settle_ends(histories.offsets, histories.time, end, histories.value)
