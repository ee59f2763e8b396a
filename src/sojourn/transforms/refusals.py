"""Errors in a log that show only once it has been read."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa

from sojourn.core.errors import DataError
from sojourn.kernels.paths import Paths
from sojourn.storage.history import Histories
from sojourn.transforms.compact import Shuffled
from sojourn.transforms.recipe import Recipe
from sojourn.transforms.rejects import Piece, rejected_rows, reread


def refuse_move(histories: Histories, paths: Paths, recipe: Recipe, shuffle: Shuffled) -> NoReturn:
    """Name the first forbidden move, and the user's last row up to it."""
    window, states = recipe.window, recipe.rules.states
    forbidden = ~np.asarray(recipe.rules.permitted)[paths.state[:-1], paths.state[1:]]
    firsts = paths.offsets[(paths.offsets > 0) & (paths.offsets < len(paths.state))]
    forbidden[firsts - 1] = False
    spell = np.argmax(forbidden) + 1
    user = np.searchsorted(paths.offsets, spell, side="right") - 1
    at, clock = paths.position[spell], window.clock
    limit = clock.after(at) if clock.continuous else clock.start(int(at) + 1)
    own = slice(histories.offsets[user], histories.offsets[user + 1])
    event = own.start + max(np.searchsorted(histories.time[own], limit) - 1, 0)
    name, place = histories.user_id[user].as_py(), shuffle.catalog.sources[histories.source[event]]
    splits = [piece.split for piece in shuffle.pieces if piece.split.file == place]
    for events, row, file in reread(shuffle.pieces, splits):
        then = np.flatnonzero(events.time == histories.time[event])
        names = events.user.take(then).cast(pa.string()).to_pylist()
        if name in names:
            place = f"{file}, row {row[then[names.index(name)]]}"
            break
    raise DataError(
        f"{place}: user {name!r} moves from {states[paths.state[spell - 1]]!r} to "
        f"{states[paths.state[spell]]!r}, which [states].allowed does not list. "
        "Add that transition or correct the row."
    )


def refuse_empty(table: str, pieces: Sequence[Piece]) -> NoReturn:
    for rejects in rejected_rows(pieces):
        first = rejects.slice(0, 1).to_pylist()[0]
        cure = f"Check the columns named in [{table}]"
        if "time" in first["reason"]:
            cure += ', and set time_format: a strptime pattern, or "number" for a numeric axis'
        raise DataError(
            f"Every row was rejected. The first is {first['file']}, row {first['row']}: "
            f"{first['reason']} ({first['value']!r}). {cure}."
        )
    if any(piece.filtered for piece in pieces):
        raise DataError(f"No row passes [{table}].where. Check its values.")
    raise DataError(f"There are no rows in [{table}].path. Check it.")
