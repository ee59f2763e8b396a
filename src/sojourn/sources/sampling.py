"""A first look at an export, before any job says which columns matter."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from sojourn.core.errors import DataError
from sojourn.core.sections import Table
from sojourn.sources.buffers import texts
from sojourn.sources.failures import naming_failures
from sojourn.sources.formats import preview
from sojourn.sources.listing import partitions
from sojourn.sources.plan import list_input
from sojourn.sources.rows import Preview, gather
from sojourn.sources.values import plain

_SAMPLED_ROWS = 50_000


def sample_rows(source: Table, output: str | None) -> Iterator[dict[str, pa.Array]]:
    """Yield the first rows of each table in the largest file that has any, with all their columns.

    The longest table comes first. `output` is the job's output folder, which is never sampled.
    """
    files, _ = list_input(source, output)
    for file in sorted(files, key=lambda file: -file.size):
        partition_values = partitions(file.path)
        has_rows = False
        with naming_failures(file.path, source.section):
            tables = [
                table
                for table in preview(file, source, {}, partition_values)
                if table.extents and table.found
            ]
            tables.sort(key=lambda table: -sum(extent.estimated_rows for extent in table.extents))
            for columns in filter(None, (_first_rows(table, partition_values) for table in tables)):
                has_rows = True
                yield columns
        if has_rows:
            return
    raise DataError(
        f"There are no rows in {source.path}. Export a table with a header, as CSV, JSON Lines or "
        "Parquet. SQL scripts are not read."
    )


def _first_rows(table: Preview, partition_values: Mapping[str, str]) -> dict[str, pa.Array]:
    extent = table.extents[0]
    pieces = []
    count = 0
    for piece in table.reader.read(extent.start, extent.stop):
        pieces.append(piece)
        count += len(piece.row)
        if count >= _SAMPLED_ROWS:
            break
    if not count:
        return {}
    chunk = next(gather(pieces))
    columns = {name: plain(column[:_SAMPLED_ROWS]) for name, column in chunk.columns.items()}
    rows = len(next(iter(columns.values())))
    constants = {key: pa.repeat(texts([value])[0], rows) for key, value in partition_values.items()}
    return constants | columns
