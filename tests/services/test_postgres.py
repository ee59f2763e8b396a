import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi

import sojourn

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
    sojourn.run(job)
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
        ({"database": "postgresql://me:secret@127.0.0.1/db"}, "holds a password"),
        ({"database": "postgresql://127.0.0.1/db?password=secret"}, "holds a password"),
    ],
)
def test_mistakes_are_config_errors(job, change, message):
    job["input"] |= change
    with pytest.raises(sojourn.ConfigError, match=message) as error:
        sojourn.run(job)
    assert "secret" not in str(error.value)
