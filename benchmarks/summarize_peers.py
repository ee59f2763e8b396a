"""The same statistics in DuckDB and Polars: a window over each user's events, then one wide row.

python summarize_peers.py duckdb|polars states|weekly GLOB AS_OF OUTPUT
"""

import sys
from datetime import date, datetime

STATES = ["free", "paid", "paused"]
MOVES = [(a, b) for a in range(3) for b in range(3) if a != b]
DAY = 86_400_000_000
WEEK = 7 * DAY
MONDAY = 4 * DAY


def microseconds(day):
    return (date.fromisoformat(day) - date(1970, 1, 1)).days * DAY


def duckdb_states(log, as_of):
    code = "CASE state WHEN 'free' THEN 0 WHEN 'paid' THEN 1 ELSE 2 END::TINYINT"
    counts = [
        f'count_if(move = {3 * a + b})::INT AS "counts:{STATES[a]}>{STATES[b]}"' for a, b in MOVES
    ]
    exposure = [
        f'sum(if(s = {a}, span, 0)) / {DAY} AS "exposure:{STATES[a]}"' for a in range(len(STATES))
    ]
    return f"""
        SELECT user, max(if(move > 8, s, NULL)) AS state, {", ".join(counts + exposure)}
        FROM (
            SELECT user, s, 3 * s + lead(s, 1, 9) OVER w AS move,
                (lead(t, 1, {microseconds(as_of)}) OVER w - t)::DOUBLE AS span
            FROM (SELECT user, epoch_us(time) AS t, {code} AS s FROM {log} WHERE time < '{as_of}')
            WINDOW w AS (PARTITION BY user ORDER BY t)
        ) GROUP BY user"""


def duckdb_weekly(log, as_of):
    last = (microseconds(as_of) - MONDAY) // WEEK - 1
    return f"""
        SELECT user, final = {last} AS state, stays AS "counts:active>active",
            returns AS "counts:inactive>active",
            returns + (final < {last})::INT AS "counts:active>inactive",
            {last} - first - stays - 2 * returns - (final < {last})::INT
                AS "counts:inactive>inactive"
        FROM (
            SELECT user, min(week) AS first, max(week) AS final,
                count_if(gap = 1)::INT AS stays, count_if(gap > 1)::INT AS returns
            FROM (
                SELECT user, week,
                    week - lag(week, 1, week) OVER (PARTITION BY user ORDER BY week) AS gap
                FROM (
                    SELECT user, ((epoch_us(time) - {MONDAY}) // {WEEK})::SMALLINT AS week
                    FROM {log} WHERE time < '{as_of}'
                )
            ) GROUP BY user
        )"""


def polars_states(pl, events, as_of):
    same, s = pl.col("user") == pl.col("user").shift(-1), pl.col("s")
    return (
        events.select(
            "user",
            t=pl.col("time").dt.epoch("us"),
            s=pl.col("state").cast(pl.Enum(STATES)).to_physical(),
        )
        .sort("user", "t")
        .with_columns(
            move=pl.when(same).then(3 * s + s.shift(-1)).otherwise(9),
            span=pl.when(same).then(pl.col("t").shift(-1)).otherwise(microseconds(as_of))
            - pl.col("t"),
        )
        .group_by("user")
        .agg(
            state=s.last(),
            **{
                f"counts:{STATES[a]}>{STATES[b]}": (pl.col("move") == 3 * a + b).sum()
                for a, b in MOVES
            },
            **{
                f"exposure:{state}": (pl.col("span") * (s == a)).sum() / DAY
                for a, state in enumerate(STATES)
            },
        )
    )


def polars_weekly(pl, events, as_of):
    last, week = (microseconds(as_of) - MONDAY) // WEEK - 1, pl.col("week")
    stays, returns, left = pl.col("stays"), pl.col("returns"), pl.col("final") < last
    return (
        events.select(
            "user", week=((pl.col("time").dt.epoch("us") - MONDAY) // WEEK).cast(pl.Int16)
        )
        .sort("user", "week")
        .with_columns(gap=week.diff() * (pl.col("user") == pl.col("user").shift()))
        .group_by("user")
        .agg(
            first=week.min(),
            final=week.max(),
            stays=(pl.col("gap") == 1).sum(),
            returns=(pl.col("gap") > 1).sum(),
        )
        .select(
            "user",
            state=~left,
            **{
                "counts:active>active": stays,
                "counts:inactive>active": returns,
                "counts:active>inactive": returns + left,
                "counts:inactive>inactive": last - pl.col("first") - stays - 2 * returns - left,
            },
        )
    )


def main(engine, task, log, as_of, output):
    kind = log.rpartition("*.")[2].removesuffix(".gz")
    if engine == "duckdb":
        import duckdb

        # With the types given, it need not sniff each file.
        typed = "columns = {user: 'BIGINT', time: 'TIMESTAMP', state: 'VARCHAR'}"
        source = {
            "parquet": f"'{log}'",
            "csv": f"read_csv('{log}', header = true, auto_detect = false, {typed})",
            "jsonl": f"read_json('{log}', format = 'newline_delimited', {typed})",
        }[kind]
        query = {"states": duckdb_states, "weekly": duckdb_weekly}[task](source, as_of)
        duckdb.execute(f"SET preserve_insertion_order = false; COPY ({query}) TO '{output}'")
    else:
        import polars as pl

        schema = {"user": pl.Int64, "time": pl.Datetime("us"), "state": pl.String}
        scan = {"csv": pl.scan_csv, "jsonl": pl.scan_ndjson}.get(kind)
        events = scan(log, schema=schema) if scan else pl.scan_parquet(log)
        events = events.filter(pl.col("time") < datetime.fromisoformat(as_of))
        query = {"states": polars_states, "weekly": polars_weekly}[task](pl, events, as_of)
        query.sink_parquet(output, compression="snappy")


if __name__ == "__main__":
    main(*sys.argv[1:])
