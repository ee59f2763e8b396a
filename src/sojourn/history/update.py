"""Bringing one table's history up to date, once its new files are spilled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Self

import numpy as np
import pyarrow as pa

from sojourn.core.survey import Survey
from sojourn.core.time import Clock
from sojourn.history.catalog import Catalog, Layer, Source, events_in, write_catalog
from sojourn.history.compact import CodedSpill, compact
from sojourn.history.histories import Histories, write_histories
from sojourn.history.layers import (
    layer_folder,
    layers_to_keep,
    load_layers,
    merge_layers,
    recoded,
)
from sojourn.history.readings import Reading
from sojourn.history.rejects import rejected_rows, stored_rejects, write_rejects
from sojourn.history.spill import Spill
from sojourn.storage import files


@dataclass(frozen=True, eq=False)
class Update:
    folder: str
    catalog: Catalog
    """As it will be."""
    kept: list[Layer]
    merged: list[Layer]
    """Those that the new layer replaces."""
    coded: list[CodedSpill]
    readings: list[Reading]

    @classmethod
    def of(cls, folder: str, before: Catalog, spills: Sequence[Spill]) -> Self:
        readings = [reading for spill in spills for reading in spill.readings]
        readings.sort(key=lambda it: (it.file, it.piece.split, it.number))
        sources = {source.path: source for source in before.sources}
        for path, group in groupby(readings, lambda it: it.file):
            sources[path] = _read(
                sources.get(path, Source(path=path)), list(group), before.calendar
            )
        catalog = Catalog(**dict(before) | {"sources": list(sources.values())})
        kept, merged = layers_to_keep(catalog, sum(it.piece.length for it in readings))
        layers, old = list(kept), {path for layer in kept for path in layer.sources}
        if sources.keys() - old:
            layers.append(
                Layer(
                    folder=f"{files.name(folder)}/history/{catalog.table}",
                    sources=tuple(path for path in sources if path not in old),
                    labels=tuple(catalog.labels),
                    events=sum(events_in(it) for path, it in sources.items() if path not in old),
                )
            )
        labels = {label: code for code, label in enumerate(catalog.labels)}
        coded = [
            CodedSpill(
                spill.files,
                np.array([labels[label] for label in spill.labels], np.uint32),
                np.array([catalog.source_codes[path] for path in spill.paths], np.uint32),
            )
            for spill in spills
            if spill.files
        ]
        return cls(
            folder, catalog.model_copy(update={"layers": layers}), kept, merged, coded, readings
        )

    def apply(self, bucket: int, clock: Clock) -> Histories:
        """Write the bucket's new layer, and return all of its history."""
        fresh = load_layers(self.folder, self.merged, self.catalog, bucket, clock)
        if self._writes:
            fresh.append(compact(self.coded, bucket, self.catalog))
        layers = load_layers(self.folder, self.kept, self.catalog, bucket, clock)
        if fresh:
            layers.append(merge_layers(fresh))
            source = recoded(layers[-1].source, self._own_sources)
            write_histories(self._new_folder, bucket, replace(layers[-1], source=source), clock)
        return merge_layers(layers)

    def release(self, bucket: int) -> None:
        """Remove spills as they are used up, so that the history takes their room."""
        for spill in self.coded:
            spill.files.release(bucket)

    def finish(self) -> Iterator[pa.Table]:
        """Store the catalog, and return the rejects of all the table's files."""
        if self._writes:
            write_rejects(
                self._new_folder, chain(self._rejects(self.merged), rejected_rows(self.readings))
            )
        write_catalog(self.folder, self.catalog)
        return self._rejects(self.catalog.layers)

    @cached_property
    def _own_sources(self) -> list[int]:
        """Each of the catalog's sources, as the new layer numbers it."""
        own = {path: code for code, path in enumerate(self.catalog.layers[-1].sources)}
        return [own.get(it.path, 0) for it in self.catalog.sources]

    @property
    def _writes(self) -> bool:
        return len(self.catalog.layers) > len(self.kept)

    @property
    def _new_folder(self) -> str:
        return layer_folder(self.folder, self.catalog.layers[-1])

    def _rejects(self, layers: Sequence[Layer]) -> Iterator[pa.Table]:
        for layer in layers:
            yield from stored_rejects(layer_folder(self.folder, layer), layer.sources)


def _read(source: Source, readings: list[Reading], calendar: bool) -> Source:
    survey = Survey.merge([it.survey for it in readings], calendar)
    found = {
        "pieces": [it.piece for it in readings],
        "days": list(map(tuple, survey.days.tolist())),
        "labels": survey.labels,
        "text_features": sorted(frozenset().union(*(it.text_features for it in readings))),
    }
    return source.model_copy(update=found)
