"""Copying a table in memory to an Arrow file, which is then read like any other."""

from typing import Any

import pyarrow as pa

from sojourn.core.errors import DataError
from sojourn.core.sections import Table
from sojourn.storage.batches import write_batches

_BATCH_ROWS = 1_000_000


def store_events(events: Any, source: Table, location: str) -> Table:
    """Write a pandas, Polars or Arrow table to `location`, and return `source` with that path."""
    try:
        table = pa.table(events).unify_dictionaries()
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read the rows for [{source.section}] as a table: {error}. "
            "Pass a pandas, Polars or Arrow table with one type in each column."
        ) from None
    if not len(table):
        raise DataError(f"The table for [{source.section}] has no rows.")
    write_batches(location, table.to_batches(_BATCH_ROWS))
    return source.model_copy(update={"path": location})
