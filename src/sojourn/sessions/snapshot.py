"""Users as they stood at any date, derived again from the stored history."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from sojourn.core.config import Job
from sojourn.core.statistics import Statistics
from sojourn.core.window import Window
from sojourn.history.catalog import Catalog, read_catalogs
from sojourn.history.histories import Histories
from sojourn.history.layers import load_layers, merge_layers
from sojourn.sessions.derive import Derived
from sojourn.sessions.spec import SessionSpec
from sojourn.storage.summary import Users


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Small and picklable. In discrete time, its users come with their sequences."""

    folder: str
    catalogs: Mapping[str, Catalog]
    spec: SessionSpec

    @classmethod
    def of(cls, folder: str, job: Job, window: Window) -> Self:
        catalogs = read_catalogs(folder)
        return cls(folder, catalogs, SessionSpec.of(job, catalogs, window))

    @property
    def buckets(self) -> int:
        return self.catalogs["input"].buckets

    def histories(self, bucket: int) -> dict[str, Histories]:
        clock = self.spec.window.clock
        catalogs = ((name, self.catalogs[name]) for name in self.spec.tables)
        return {
            name: merge_layers(load_layers(self.folder, it.layers, it, bucket, clock))
            for name, it in catalogs
        }

    def derive(self, bucket: int) -> Derived:
        return Derived.of(self.histories(bucket), self.spec)

    def users(self, bucket: int) -> Iterator[Users]:
        return self.derive(bucket).partitions(sequences=True)

    def loaders(self) -> list[Callable[[], Statistics]]:
        """For each bucket, its users without their sequences."""
        return [partial(self._statistics, bucket) for bucket in range(self.buckets)]

    def _statistics(self, bucket: int) -> Statistics:
        return Statistics.concatenate(
            [it.statistics for it in self.derive(bucket).partitions()] or [self.sample(1, 1)[:0]]
        )

    def sample(self, users: int, periods: float) -> Statistics:
        """The users with the lowest keys, up to that many, or that many periods between them."""
        parts: list[Statistics] = []
        for bucket in range(self.buckets):
            for partition in self.users(bucket):
                lengths = np.cumsum(partition.end - partition.start)
                count = min(users, int(lengths.searchsorted(periods)) + 1, len(lengths))
                parts.append(partition.statistics[:count])
                users, periods = users - count, periods - lengths[count - 1]
                if users <= 0 or periods <= 0:
                    return Statistics.concatenate(parts)
        return Statistics.concatenate(parts)
