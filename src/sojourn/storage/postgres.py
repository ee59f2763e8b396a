"""Events from a PostgreSQL query, and forecasts into its tables."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa

from sojourn.core.errors import ConfigError, DataError
from sojourn.storage.batches import write_batches
from sojourn.storage.tables import scan_table

_MARK = "Written by sojourn, which replaces its rows on each run."


def store_query(database: str, query: str, location: str) -> None:
    """Stream the result to an Arrow file, from a transaction that cannot change anything."""
    with _cursor(database) as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute(query)
        batches = map(_with_uuids, cursor.fetch_record_batch())
        if not write_batches(location, filter(len, batches)):
            raise DataError("The query gave no rows. Check it.")


def write_tables(database: str, prefix: str, folder: str, names: Iterable[str]) -> None:
    """In one transaction, so readers see one whole run. Tables that we did not make are refused."""
    with _cursor(database) as cursor:
        for name in names:
            first = next(pieces := scan_table(folder, name))
            table = prefix + name
            quoted = '"{}"'.format(table.replace('"', '""'))
            cursor.execute(
                "SELECT obj_description(attrelid, 'pg_class'), attname::text FROM pg_attribute "
                "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped "
                "ORDER BY attnum",
                (quoted,),
            )
            found = cursor.fetchall()
            if found and found[0][0] != _MARK:
                raise ConfigError(
                    f"The table {table} is not sojourn's. Change [output].table_prefix."
                )
            # Emptying a table keeps the views and grants that rest on it.
            same = [column for _, column in found] == first.column_names
            cursor.execute(f"TRUNCATE {quoted}" if same else f"DROP TABLE IF EXISTS {quoted}")
            batches = (batch for piece in chain([first], pieces) for batch in piece.to_batches())
            reader = pa.RecordBatchReader.from_batches(first.schema, batches)
            cursor.adbc_ingest(table, reader, mode="append" if same else "create")
            cursor.execute(f"COMMENT ON TABLE {quoted} IS '{_MARK}'")
        cursor.connection.commit()


def _with_uuids(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The driver gives them as bare bytes."""
    for index, field in enumerate(batch.schema):
        if getattr(field.type, "type_name", None) == "uuid":
            column = batch[index].storage.cast(pa.binary(16))
            batch = batch.set_column(
                index, field.name, pa.ExtensionArray.from_storage(pa.uuid(), column)
            )
    return batch


@contextmanager
def _cursor(database: str) -> Iterator[Any]:
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise ConfigError("A `database` needs sojourn's extra `postgres`. Install it.") from None
    try:
        with dbapi.connect(database) as connection, connection.cursor() as cursor:
            yield cursor
    except dbapi.ProgrammingError as error:
        raise ConfigError(f"PostgreSQL refused: {str(error).strip()} Correct the job.") from None
    except dbapi.Error as error:
        raise OSError(f"PostgreSQL failed: {str(error).strip()}") from None
