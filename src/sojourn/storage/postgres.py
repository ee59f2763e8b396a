"""Events from a PostgreSQL query, and forecasts into its tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import ConfigError, DataError
from sojourn.storage.batches import write_batches
from sojourn.storage.tables import scan_table

_MARK = "Written by sojourn, which replaces its rows on each run."
_NAME_BYTES = 63
# Classes of SQLSTATE that the same job would meet again.
_LASTING = "0A", "21", "22", "23", "25", "2B", "3F", "42", "54"
# The driver overflows on infinite times, counts money in cents, and gives many types as bare bytes.
_READ_AS = {
    **dict.fromkeys(["bool", "int2", "int4", "int8", "float4", "float8", "time"], "{0}"),
    **dict.fromkeys(["date", "timestamp", "timestamptz"], "CASE WHEN isfinite({0}) THEN {0} END"),
    "money": "{0}::numeric::text",
    "citext": "lower({0}::text)",
}


def store_query(database: str, query: str, location: str) -> None:
    """Stream the result to an Arrow file, from a transaction that cannot change anything."""
    with _cursor(database) as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute(_with_plain_types(cursor, query))
        if not write_batches(location, filter(len, cursor.fetch_record_batch())):
            raise DataError("The query gave no rows. Check it.")


def _with_plain_types(cursor: Any, query: str) -> str:
    rows = f"({query.strip().rstrip(';')}\n) AS query"  # The line may end in a comment.
    names = _schema(cursor, rows).names
    columns = [f"c{index}" for index in range(len(names))]
    rows += f"({', '.join(columns)})"
    # COALESCE turns a domain into its base type, and the join gives a row though none is read.
    kinds = ", ".join(
        f"(SELECT typname::text FROM pg_type WHERE oid = pg_typeof(COALESCE({it}, NULL)))"
        for it in columns
    )
    cursor.execute(
        f"SELECT {kinds} FROM (SELECT) one LEFT JOIN (SELECT * FROM {rows} LIMIT 0) none_ ON true"
    )
    read = [
        f"{_READ_AS.get(kind[0].as_py(), '{0}::text').format(column)} AS {_quoted(name)}"
        for name, column, kind in zip(names, columns, cursor.fetch_arrow_table(), strict=True)
    ]
    return f"SELECT {', '.join(read)} FROM {rows}"


def write_tables(database: str, prefix: str, folder: str, names: Sequence[str]) -> None:
    """In one transaction, so readers see one whole run. Tables that we did not make are refused."""
    with _cursor(database) as cursor:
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
                cursor.execute(f"DELETE FROM {_quoted(table)}")
        for name in names:
            table = prefix + name
            _fill(cursor, table, map(_storable, scan_table(folder, name)), table in marks)
            cursor.execute(f"COMMENT ON TABLE {_quoted(table)} IS '{_MARK} ({name})'")
        cursor.connection.commit()


def _fill(cursor: Any, table: str, pieces: Iterator[pa.Table], exists: bool) -> None:
    if table != _clipped(table):
        raise ConfigError(f"{table} is over {_NAME_BYTES} bytes. Shorten [output].table_prefix.")
    schema, quoted = next(pieces).schema, _quoted(table)
    if alike := [name for name in schema.names if schema.names.count(name) > 1]:
        raise ConfigError(
            f"PostgreSQL keeps {_NAME_BYTES} bytes of a name, so {table} would have the column "
            f"{alike[0]} twice. Give the states shorter names."
        )
    # A table that stays keeps its views and grants. Types must agree too, since the driver sends
    # bare bytes, and the server would take a float's for an integer's.
    if not exists or _schema(cursor, quoted) != schema:
        if exists:
            cursor.execute(f"DROP TABLE {quoted}")
        cursor.adbc_ingest(table, schema.empty_table())
        # Without this, a database that publishes all its tables for replication refuses DELETE.
        cursor.execute(f"ALTER TABLE {quoted} REPLICA IDENTITY FULL")
    batches = (batch for piece in pieces for batch in piece.to_batches())
    cursor.adbc_ingest(table, pa.RecordBatchReader.from_batches(schema, batches), mode="append")


def _storable(piece: pa.Table) -> pa.Table:
    """As PostgreSQL would give it back: with short names, no NUL in text, and signed integers."""
    columns = []
    for column in piece.columns:
        if column.type == pa.string():
            column = pc.replace_substring(column, "\0", "\N{REPLACEMENT CHARACTER}")
        elif pa.types.is_unsigned_integer(column.type) or column.type == pa.int8():
            column = column.cast(pa.int64())
        columns.append(column)
    return pa.table(columns, names=list(map(_clipped, piece.column_names)))


def _schema(cursor: Any, rows: str) -> pa.Schema:
    cursor.execute(f"SELECT * FROM {rows} LIMIT 0")
    return cursor.fetch_arrow_table().schema


def _clipped(name: str) -> str:
    return name.encode()[:_NAME_BYTES].decode(errors="ignore")


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


@contextmanager
def _cursor(database: str) -> Iterator[Any]:
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise ConfigError("A `database` needs sojourn's extra `postgres`. Install it.") from None
    try:
        with dbapi.connect(database) as connection, connection.cursor() as cursor:
            yield cursor
    except dbapi.Error as error:
        if isinstance(error, dbapi.ProgrammingError) or (error.sqlstate or "")[:2] in _LASTING:
            cause = str(error).partition("Query was:")[0].strip()
            raise ConfigError(
                f"PostgreSQL refused: {cause}\nCorrect the job or database."
            ) from None
        raise OSError(f"PostgreSQL failed: {str(error).strip()}") from None
