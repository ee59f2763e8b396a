"""Publishing a run's tables to PostgreSQL, over a connection that `sources.postgres` uses too.

Each table that sojourn makes carries a *mark* in its comment, and no other table is touched.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import ConfigError
from sojourn.storage.tables import scan_table

_MARK = "Written by sojourn, which replaces its rows on each run."
_NAME_BYTES = 63
# Classes of SQLSTATE that the same job would meet again.
_PERMANENT_ERRORS = "0A", "21", "22", "23", "25", "2B", "3F", "42", "54"


def write_tables(database: str, prefix: str, folder: str, names: Sequence[str]) -> None:
    """Replace the rows of the database's tables with those of the tables `names` in `folder`.

    Each is called `prefix` and then its name. All change in one transaction, so readers see one
    whole run. A table of such a name that sojourn did not make is refused.
    """
    with open_cursor(database) as cursor:
        # Of two writers at once, neither would delete the other's rows.
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext($1))::text", (_MARK + prefix,))
        cursor.fetchall()
        cursor.execute(
            "SELECT relname::text, COALESCE(obj_description(pg_class.oid, 'pg_class'), '') "
            "FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE nspname = current_schema() AND starts_with(relname, $1)",
            (prefix,),
        )
        marks = dict(cursor.fetchall())
        for table, mark in marks.items():
            name = table.removeprefix(prefix)
            if name in names and not mark.startswith(_MARK):
                raise ConfigError(
                    f"The table {table} is not sojourn's. Change [output].table_prefix."
                )
            # The name in a mark tells our earlier tables from those of a job with a longer prefix.
            if name in names or mark == f"{_MARK} ({name})":
                # After TRUNCATE, a reader with an earlier snapshot would find the table empty.
                cursor.execute(f"DELETE FROM {quote_name(table)}")
        for name in names:
            table = prefix + name
            _fill(cursor, table, map(_storable, scan_table(folder, name)), table in marks)
            cursor.execute(f"COMMENT ON TABLE {quote_name(table)} IS '{_MARK} ({name})'")
        cursor.connection.commit()


def _fill(cursor: Any, table: str, pieces: Iterator[pa.Table], exists: bool) -> None:
    """Add rows to a table, first making it anew if it is absent or has other columns.

    `pieces` come from `scan_table`, so the first is empty and gives the schema.
    """
    if table != _clipped(table):
        raise ConfigError(f"{table} is over {_NAME_BYTES} bytes. Shorten [output].table_prefix.")
    schema = next(pieces).schema
    quoted = quote_name(table)
    repeated = [name for name in schema.names if schema.names.count(name) > 1]
    if repeated:
        raise ConfigError(
            f"PostgreSQL keeps {_NAME_BYTES} bytes of a name, so {table} would have the column "
            f"{repeated[0]} twice. Give the states shorter names."
        )
    # A table that stays keeps its views and grants. Types must agree too, since the driver sends
    # bare bytes, and the server would take a float's for an integer's.
    if not exists or schema_of(cursor, quoted) != schema:
        if exists:
            cursor.execute(f"DROP TABLE {quoted}")
        cursor.adbc_ingest(table, schema.empty_table())
        # Without this, a database that publishes all its tables for replication refuses DELETE.
        cursor.execute(f"ALTER TABLE {quoted} REPLICA IDENTITY FULL")
    batches = (batch for piece in pieces for batch in piece.to_batches())
    cursor.adbc_ingest(table, pa.RecordBatchReader.from_batches(schema, batches), mode="append")


def _storable(piece: pa.Table) -> pa.Table:
    """Return rows as PostgreSQL would give them back: short names, no NUL, signed integers."""
    columns = []
    for column in piece.columns:
        if column.type == pa.string():
            column = pc.replace_substring(column, "\0", "\N{REPLACEMENT CHARACTER}")
        elif pa.types.is_unsigned_integer(column.type) or column.type == pa.int8():
            column = column.cast(pa.int64())
        columns.append(column)
    return pa.table(columns, names=list(map(_clipped, piece.column_names)))


def schema_of(cursor: Any, relation: str) -> pa.Schema:
    """Return the Arrow schema of a quoted table or a subquery, without reading its rows."""
    cursor.execute(f"SELECT * FROM {relation} LIMIT 0")
    return cursor.fetch_arrow_table().schema


def _clipped(name: str) -> str:
    """Cut a name to the length that PostgreSQL keeps."""
    return name.encode()[:_NAME_BYTES].decode(errors="ignore")


def quote_name(name: str) -> str:
    """Quote the name of a table or column for SQL."""
    return '"{}"'.format(name.replace('"', '""'))


@contextmanager
def open_cursor(database: str) -> Iterator[Any]:
    """Connect to the URI `database`, and yield a cursor in a transaction that is not committed.

    A failure that the same job would meet again becomes a `ConfigError`, and any other an
    `OSError`, which is worth a retry.
    """
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise ConfigError("A `database` needs sojourn's extra `postgres`. Install it.") from None
    try:
        with dbapi.connect(database) as connection, connection.cursor() as cursor:
            yield cursor
    except dbapi.Error as error:
        if (
            isinstance(error, dbapi.ProgrammingError)
            or (error.sqlstate or "")[:2] in _PERMANENT_ERRORS
        ):
            cause = str(error).partition("Query was:")[0].strip()
            raise ConfigError(
                f"PostgreSQL refused: {cause}\nCorrect the job or database."
            ) from None
        raise OSError(f"PostgreSQL failed: {str(error).strip()}") from None
