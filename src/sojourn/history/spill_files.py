"""Spills: records in buckets, a few buckets to a file so that used ones can be removed early."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Array, Ints
from sojourn.kernels.events.records import Form
from sojourn.storage import files
from sojourn.storage.batches import read_batch, write_batches


@dataclass(frozen=True, eq=False)
class SpillFiles:
    folder: str
    form: Form
    rows: Ints
    starts: Ints
    """(buckets + 1,) each: where a bucket begins, in rows and in bytes."""

    def write(self, records: Array, features: pa.RecordBatch | None) -> None:
        """The rows of `features` are in the order of the records."""
        for first in range(0, len(self.rows) - 1, self._per_file):
            bounds = slice(first, first + self._per_file + 1)
            with files.create_file(self._location(first, "records")) as file:
                file.write(records[self.starts[first] : self.starts[bounds][-1]])
            if features is not None:
                batches = [features[a:b] for a, b in pairwise(self.rows[bounds].tolist())]
                write_batches(self._location(first, "arrow"), batches)

    def size(self, bucket: int) -> int:
        return int(self.starts[bucket + 1] - self.starts[bucket])

    def read_records(self, bucket: int, out: Array) -> None:
        with files.open_file(self._location(bucket, "records")) as file:
            file.seek(self.starts[bucket] - self.starts[bucket - bucket % self._per_file])
            if file.readinto(out) != len(out):
                raise OSError(f"{self._location(bucket, 'records')} is cut short. Run it again.")

    def read_features(self, bucket: int) -> pa.RecordBatch:
        return read_batch(self._location(bucket, "arrow"), bucket % self._per_file)

    def release(self, bucket: int) -> None:
        """Call it once this bucket and all before it have been read."""
        if (bucket + 1) % self._per_file == 0:
            files.remove_file(self._location(bucket, "records"))
            files.remove_file(self._location(bucket, "arrow"))

    @property
    def _per_file(self) -> int:
        return max(4, (len(self.rows) - 1) // 8)

    def _location(self, bucket: int, kind: str) -> str:
        return files.join(self.folder, f"{bucket // self._per_file}.{kind}")


def read_records(spills: Sequence[SpillFiles], bucket: int) -> tuple[Array, Ints]:
    """One bucket of each spill, end to end, and where each begins."""
    starts = np.cumsum([0, *(it.size(bucket) for it in spills)])
    data = np.empty(starts[-1], np.uint8)
    for spill, (start, stop) in zip(spills, pairwise(starts.tolist()), strict=True):
        spill.read_records(bucket, data[start:stop])
    return data, starts[:-1]
