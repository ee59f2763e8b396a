"""A history is a stack of layers, so that a night writes little more than what is new."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Bools, Ints, ranges
from sojourn.core.time import Clock
from sojourn.history.catalog import Catalog, Layer
from sojourn.history.histories import Histories, read_histories
from sojourn.kernels.events.merging import interleave
from sojourn.storage import files

# A layer is rewritten once those after it hold this share of its events.
_GROWTH = 0.25


def layers_to_keep(catalog: Catalog, new_events: int) -> tuple[list[Layer], list[Layer]]:
    """Those that stay as they are, and those to merge with the new events.

    A layer with a withdrawn file is always rewritten, which is what erases that file's users.
    """
    kept = [layer for layer in catalog.layers if "" not in layer.sources]
    merged = [layer for layer in catalog.layers if "" in layer.sources]
    while kept and new_events + sum(it.events for it in merged) >= _GROWTH * kept[-1].events:
        merged.insert(0, kept.pop())
    return kept, merged


def layer_folder(folder: str, layer: Layer) -> str:
    return files.join(files.parent(folder), layer.folder)


def load_layers(
    folder: str, layers: Sequence[Layer], catalog: Catalog, bucket: int, clock: Clock
) -> list[Histories]:
    """In the catalog's codes and types, and without the files that a layer lists as ""."""
    labels = {label: code for code, label in enumerate(catalog.labels)}
    sources = catalog.source_codes
    loaded = []
    for layer in layers:
        histories = read_histories(layer_folder(folder, layer), bucket, clock)
        if not all(live := [path in sources for path in layer.sources]):
            histories = _only(histories, np.take(live, histories.source))
        loaded.append(
            replace(
                histories,
                value=recoded(histories.value, [labels.get(it, 0) for it in layer.labels]),
                source=recoded(histories.source, [sources.get(it, 0) for it in layer.sources]),
                features={
                    it: histories.features[it].cast(kind) for it, kind in catalog.kinds.items()
                },
            )
        )
    return loaded


def merge_layers(layers: Sequence[Histories]) -> Histories:
    """The small ones at the end go first."""
    return reduce(lambda small, large: _merge(large, small), reversed(layers))


def _merge(large: Histories, small: Histories) -> Histories:
    # Only users with equal keys can have equal ids, and keys are in order.
    first, stop = large.key.searchsorted(small.key), large.key.searchsorted(small.key, "right")
    alike, match = ranges(first, stop - first), np.full(len(large.key), -1)
    match[alike] = pc.index_in(large.user_id.take(alike), small.user_id).fill_null(-1).to_numpy()
    new = np.flatnonzero(np.bincount(match[alike] + 1, minlength=len(small.key) + 1)[1:] == 0)
    key = np.append(large.key, small.key[new])
    ranking = np.argsort(key, kind="stable")
    users, more = np.where(ranking < len(match), ranking, -1), np.append(match, new)[ranking]
    offsets, time, order = interleave(
        large.offsets, large.time, users, small.offsets, small.time, more
    )
    value, source = np.append(large.value, small.value), np.append(large.source, small.source)
    return Histories(
        pa.concat_arrays([large.user_id, small.user_id.take(new)]).take(ranking),
        key[ranking],
        offsets,
        time,
        _taken(value, order),
        _taken(source, order),
        {
            name: pa.concat_arrays([values, small.features[name]]).take(order)
            for name, values in large.features.items()
        },
    )


def _only(histories: Histories, kept: Bools) -> Histories:
    offsets = np.append(0, np.cumsum(kept))[histories.offsets]
    users = np.flatnonzero(np.diff(offsets))
    return Histories(
        histories.user_id.take(users),
        histories.key[users],
        np.append(0, offsets[users + 1]),
        histories.time[kept],
        histories.value[kept],
        histories.source[kept],
        {name: values.filter(kept) for name, values in histories.features.items()},
    )


def recoded(codes: Ints, new: list[int]) -> Ints:
    if new == list(range(len(new))):
        return codes
    return _taken(np.array(new, np.promote_types(codes.dtype, np.min_scalar_type(max(new)))), codes)


def _taken(values: Ints, rows: Ints) -> Ints:
    """NumPy would first widen the indices."""
    if not values.any():
        return np.zeros(len(rows), values.dtype)
    return pc.take(values, rows, boundscheck=False).to_numpy().copy()
