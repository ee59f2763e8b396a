"""The files of a spill. Each holds a few buckets, so that used ones can be removed early.

A `.records` file has the packed records, and the `.arrow` file beside it has their features, in one
batch for each bucket.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Array, Ints
from sojourn.kernels.events.records import RecordFormat
from sojourn.storage import files
from sojourn.storage.batches import read_batch, write_batches


@dataclass(frozen=True, eq=False)
class SpillFiles:
    """The folder of one spill, with all that is needed to read any bucket of it."""

    folder: str
    record_format: RecordFormat
    rows: Ints
    """(buckets + 1,): the row at which each bucket begins."""
    starts: Ints
    """(buckets + 1,): the byte at which each bucket begins."""

    def write(self, records: Array, features: pa.RecordBatch | None) -> None:
        """Write all the buckets. The rows of `features` are in the order of the records."""
        for first in range(0, len(self.rows) - 1, self._buckets_per_file):
            bounds = slice(first, first + self._buckets_per_file + 1)
            with files.create_file(self._location(first, "records")) as file:
                file.write(records[self.starts[first] : self.starts[bounds][-1]])
            if features is not None:
                batches = [
                    features[start:stop] for start, stop in pairwise(self.rows[bounds].tolist())
                ]
                write_batches(self._location(first, "arrow"), batches)

    def size(self, bucket: int) -> int:
        """Return the number of bytes in a bucket's records."""
        return int(self.starts[bucket + 1] - self.starts[bucket])

    def read_records(self, bucket: int, out: Array) -> None:
        """Read a bucket's records into `out`, which has exactly their size."""
        with files.open_file(self._location(bucket, "records")) as file:
            file.seek(self.starts[bucket] - self.starts[bucket - bucket % self._buckets_per_file])
            if file.readinto(out) != len(out):
                raise OSError(f"{self._location(bucket, 'records')} is cut short. Run it again.")

    def read_features(self, bucket: int) -> pa.RecordBatch:
        return read_batch(self._location(bucket, "arrow"), bucket % self._buckets_per_file)

    def release(self, bucket: int) -> None:
        """Remove the files that end with this bucket. It and all before it must have been read."""
        if (bucket + 1) % self._buckets_per_file == 0:
            files.remove_file(self._location(bucket, "records"))
            files.remove_file(self._location(bucket, "arrow"))

    @property
    def _buckets_per_file(self) -> int:
        return max(4, (len(self.rows) - 1) // 8)

    def _location(self, bucket: int, kind: str) -> str:
        """Return the path of the file that holds a bucket. `kind` is its extension."""
        return files.join(self.folder, f"{bucket // self._buckets_per_file}.{kind}")


def read_records(spills: Sequence[SpillFiles], bucket: int) -> tuple[Array, Ints]:
    """Return one bucket's records from every spill, end to end, and where each spill's begin."""
    starts = np.cumsum([0, *(spill.size(bucket) for spill in spills)])
    data = np.empty(starts[-1], np.uint8)
    for spill, (start, stop) in zip(spills, pairwise(starts.tolist()), strict=True):
        spill.read_records(bucket, data[start:stop])
    return data, starts[:-1]
