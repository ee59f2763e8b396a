"""A first look at an export, before any job says which columns matter."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from sojourn.core.errors import DataError
from sojourn.core.sections import Table
from sojourn.sources.buffers import texts
from sojourn.sources.formats import preview
from sojourn.sources.listing import partitions
from sojourn.sources.plan import list_input
from sojourn.sources.rows import Preview, blaming, gather
from sojourn.sources.values import plain

_ROWS = 50_000


def glance(source: Table, output: str | None) -> Iterator[dict[str, pa.Array]]:
    """Every column of the first rows of each table in the largest file, from the longest down."""
    files, _ = list_input(source, output)
    for file in sorted(files, key=lambda it: -it.size):
        keys, seen = partitions(file.path), False
        with blaming(file.path):
            tables = [it for it in preview(file, source, {}, keys) if it.extents and it.found]
            tables.sort(key=lambda it: -sum(part.estimated_rows for part in it.extents))
            for columns in filter(None, (_first_rows(it, keys) for it in tables)):
                seen = True
                yield columns
        if seen:
            return
    raise DataError(
        f"There are no rows in {source.path}. Export a table with a header, as CSV, JSON Lines or "
        "Parquet. SQL scripts are not read."
    )


def _first_rows(table: Preview, keys: Mapping[str, str]) -> dict[str, pa.Array]:
    pieces, count = [], 0
    for piece in table.layout.read(*table.extents[0][:2]):
        pieces.append(piece)
        if (count := count + len(piece.row)) >= _ROWS:
            break
    if not count:
        return {}
    columns = {name: plain(it[:_ROWS]) for name, it in next(gather(pieces)).columns.items()}
    rows = len(next(iter(columns.values())))
    return {key: pa.repeat(texts([it])[0], rows) for key, it in keys.items()} | columns
