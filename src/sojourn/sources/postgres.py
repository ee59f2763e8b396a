"""Copying the result of a PostgreSQL query to an Arrow file, which is then read like any other."""

from typing import Any

from sojourn.core.errors import DataError
from sojourn.storage.batches import write_batches
from sojourn.storage.postgres import open_cursor, quote_name, schema_of

# The driver overflows on infinite times, counts money in cents, and gives many types as bare bytes.
_READ_AS = {
    **dict.fromkeys(["bool", "int2", "int4", "int8", "float4", "float8", "time"], "{0}"),
    **dict.fromkeys(["date", "timestamp", "timestamptz"], "CASE WHEN isfinite({0}) THEN {0} END"),
    "money": "{0}::numeric::text",
    "citext": "lower({0}::text)",
}
"""The expression that selects a column of each type. Any other type is read as text."""
_READ_AS_TEXT = "{0}::text"


def store_query(database: str, query: str, location: str) -> None:
    """Stream the result to an Arrow file, from a transaction that cannot change anything."""
    with open_cursor(database) as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute(_with_plain_types(cursor, query))
        if not write_batches(location, filter(len, cursor.fetch_record_batch())):
            raise DataError("The query gave no rows. Check it.")


def _with_plain_types(cursor: Any, query: str) -> str:
    """Wrap a query in one that gives each column in a type that the driver reads correctly."""
    subquery = f"({query.strip().rstrip(';')}\n) AS query"  # The line may end in a comment.
    names = schema_of(cursor, subquery).names
    aliases = [f"c{index}" for index in range(len(names))]
    subquery += f"({', '.join(aliases)})"
    type_names = _type_names(cursor, subquery, aliases)
    selected = [
        f"{_READ_AS.get(type_name, _READ_AS_TEXT).format(alias)} AS {quote_name(name)}"
        for name, alias, type_name in zip(names, aliases, type_names, strict=True)
    ]
    return f"SELECT {', '.join(selected)} FROM {subquery}"


def _type_names(cursor: Any, subquery: str, columns: list[str]) -> list[str]:
    """Ask the server for the type of each column, without reading any row."""
    # COALESCE turns a domain into its base type, and the join gives a row though none is read.
    lookups = ", ".join(
        f"(SELECT typname::text FROM pg_type WHERE oid = pg_typeof(COALESCE({column}, NULL)))"
        for column in columns
    )
    cursor.execute(
        f"SELECT {lookups} FROM (SELECT) one "
        f"LEFT JOIN (SELECT * FROM {subquery} LIMIT 0) none_ ON true"
    )
    return [answer[0].as_py() for answer in cursor.fetch_arrow_table()]
