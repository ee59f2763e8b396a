from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi

import sojourn
from sojourn.sources.postgres import store_query
from sojourn.storage.batches import read_batch
from sojourn.storage.postgres import write_tables
from sojourn.storage.tables import write_table

from support import make_job


@pytest.fixture(scope="module")
def log(database):
    log = sojourn.simulate(users=400, days=182)
    with dbapi.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(
            "events", log.set_column(1, "time", log["time"].cast(pa.timestamp("us")))
        )
    return log


def ask(database, query):
    with dbapi.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table() if query.startswith("SELECT") else None


@pytest.fixture
def job(database, tmp_path, request):
    source = {"database": database, "query": "SELECT * FROM events", "user": "user_id"}
    output = {"path": str(tmp_path), "database": database, "table_prefix": request.node.name[5:13]}
    return make_job(input=source, model={"family": "mixture"}, output=output)


def test_a_round_trip_equals_the_files_and_keeps_views(job, log, database):
    prefix, order = (
        job["output"]["table_prefix"],
        [("user_id", "ascending"), ("horizon", "ascending")],
    )
    sojourn.run(job, as_of="2024-06")
    ask(database, f"CREATE VIEW mine AS SELECT * FROM {prefix}users")
    identities = f"SELECT oid::int FROM pg_class WHERE relname LIKE '{prefix}%'"
    before = set(ask(database, identities)[0].to_pylist())
    sojourn.run(job)
    assert before <= set(ask(database, identities)[0].to_pylist())
    expected = sojourn.run(make_job(input={"user": "user_id"}, model=job["model"]), log)
    assert ask(database, "SELECT * FROM mine").sort_by(order) == expected.table("users").sort_by(
        order
    )
    sojourn.run(job, as_of="2024-05")
    assert ask(database, f"SELECT * FROM {prefix}totals") == expected.table("totals")


def test_foreign_tables_are_refused_and_nothing_is_written(job, log, database, tmp_path):
    prefix = job["output"]["table_prefix"]
    ask(database, f"CREATE TABLE {prefix}users AS SELECT 1 AS mine")
    with pytest.raises(sojourn.ConfigError, match="not sojourn's"):
        sojourn.run(job)
    tables = ask(
        database, f"SELECT tablename::text FROM pg_tables WHERE tablename LIKE '{prefix}%'"
    )
    assert tables["tablename"].to_pylist() == [f"{prefix}users"]
    assert not (tmp_path / "latest.json").exists()


def test_uuids_numerics_and_zoned_times_are_read(job, log):
    job["input"] |= {
        "query": "SELECT md5(user_id::text)::uuid AS user_id, time AT TIME ZONE 'UTC' AS time, "
        "1.5::numeric AS paid FROM events WHERE user_id = 1",
        "amount": "paid",
    }
    run = sojourn.run(job | {"output": {}}, as_of="2024-07")
    assert run.table("users")["user_id"][0].as_py() == "c4ca4238-a0b9-2382-0dcc-509a6f75849b"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": "SELECT * FROM absent"}, "absent"),
        ({"query": "SELECT 'soon'::date"}, "invalid input"),
        ({"database": "postgresql://me:secret@127.0.0.1/db"}, "holds a password"),
        ({"database": "postgresql://127.0.0.1/db?password=secret"}, "holds a password"),
    ],
)
def test_mistakes_are_config_errors(job, change, message):
    job["input"] |= change
    with pytest.raises(sojourn.ConfigError, match=message) as error:
        sojourn.run(job)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("12.34::money", "12.34"),
        ("'infinity'::timestamptz", None),
        ("'-infinity'::date", None),
        ("'infinity'::moment", None),
        ("'2024-03-04'::moment", datetime(2024, 3, 4)),
        ("'Ann@example.org'::citext", "ann@example.org"),
        ("'192.0.2.1'::inet", "192.0.2.1/32"),
        ("'paid'::plan", "paid"),
        ("7", 7),
    ],
)
def test_types_are_read_as_they_are_meant(types, database, tmp_path, value, expected):
    query = f'SELECT {value} AS "It""s" -- a remark'
    store_query(database, query, location := str(tmp_path / "rows.arrow"))
    assert read_batch(location).to_pylist() == [{'It"s': expected}]


@pytest.fixture(scope="module")
def types(database):
    ask(database, "CREATE EXTENSION citext")
    ask(database, "CREATE DOMAIN moment AS timestamp")
    ask(database, "CREATE TYPE plan AS ENUM ('paid')")


@pytest.fixture
def write(database, tmp_path_factory):
    def write(prefix, **tables):
        folder = str(tmp_path_factory.mktemp("run"))
        for name, columns in tables.items():
            write_table(folder, name, [pa.table(columns)])
        write_tables(database, prefix, folder, list(tables))

    return write


def test_a_column_may_change_its_type(write, database):
    write("retyped_", users={"horizon": [1]})
    write("retyped_", users={"horizon": [1.5]})
    assert ask(database, "SELECT * FROM retyped_users").to_pydict() == {"horizon": [1.5]}


def test_long_names_and_nuls_are_stored_night_after_night(write, database):
    long = "p_" + "é" * 40
    write("long_", users={"user_id": ["a"], long: [0.25]})
    ask(database, f'CREATE VIEW long_view AS SELECT user_id, "{long}" AS p FROM long_users')
    write("long_", users={"user_id": ["a\0b"], long: [0.5]})
    assert ask(database, "SELECT * FROM long_view").to_pylist() == [
        {"user_id": "a\ufffdb", "p": 0.5}
    ]
    with pytest.raises(sojourn.ConfigError, match="shorter names"):
        write("long_", users={long + "a": [0.5], long + "b": [0.5]})
    with pytest.raises(sojourn.ConfigError, match="long_view depends"):
        write("long_", users={"user_id": ["a"]})
    with pytest.raises(sojourn.ConfigError, match="Shorten"):
        write("é" * 30, totals={"n": [1]}, totals_by_group={"n": [2]})


def test_a_table_that_the_run_lacks_is_emptied_but_not_another_jobs(write, database):
    write("shop_", users={"n": [1]}, rates={"n": [1]})
    write("shop_eu_", users={"n": [2]})
    write("shop_", users={"n": [3]})
    held = [ask(database, f"SELECT * FROM shop_{it}") for it in ("users", "rates", "eu_users")]
    assert [table["n"].to_pylist() for table in held] == [[3], [], [2]]


def test_a_reader_keeps_the_run_that_it_began_with(write, database):
    write("read_", users={"n": [1]})
    with dbapi.connect(database) as connection, connection.cursor() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT 1")
        reader.fetchall()
        write("read_", users={"n": [2]})
        reader.execute("SELECT n FROM read_users")
        assert reader.fetchall() == [(1,)]


def test_writers_at_once_leave_one_run(write, database):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: write("race_", users={"n": [n] * 20_000}), range(6)))
    assert ask(database, "SELECT count(*) FROM race_users")[0].to_pylist() == [20_000]
