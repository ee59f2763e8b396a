"""`check` agrees with the queries that a user would write."""

import sqlite3

import pytest

import sojourn

from support import make_job

JOB = make_job(input={"user": "user_id"})


@pytest.fixture(scope="module")
def log():
    return sojourn.simulate(users=200, days=366).select(["user_id", "time"])


@pytest.fixture(scope="module")
def sql(log):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE log (user, month)")
    rows = ((str(it["user_id"]), f"{it['time']:%Y-%m}-01") for it in log.to_pylist())
    database.executemany("INSERT INTO log VALUES (?, ?)", rows)
    yield lambda *query: database.execute(*query).fetchall()
    database.close()


def test_periods_and_transitions_match_sql(log, sql):
    tables = sojourn.check(JOB | {"engine": {"buckets": 4}}, log).tables
    periods = tables["periods"].to_pylist()
    assert [(str(it["period_start"]), it["rows"], it["in_active"]) for it in periods] == sql(
        "SELECT month, count(*), count(DISTINCT user) FROM log GROUP BY 1"
    )
    assert [(it["new"],) for it in periods] == sql(
        "SELECT count(*) FROM (SELECT min(month) AS first FROM log GROUP BY user) GROUP BY first"
    )
    assert all(it["users_with_rows"] == it["users"] - it["in_inactive"] for it in periods)
    assert [(tables["transitions"]["to_active"][0].as_py(),)] == sql(
        "WITH active AS (SELECT DISTINCT * FROM log) SELECT count(*) FROM active a JOIN active b "
        "ON a.user = b.user AND b.month = date(a.month, '+1 month')"
    )


def test_a_users_story_ends_with_the_published_forecast(tmp_path, log, sql):
    job = JOB | {"output": {"path": str(tmp_path / "out")}}
    [(user, rows, first)] = sql("SELECT user, count(*), min(month) FROM log GROUP BY 1 LIMIT 1")
    assert list(sojourn.check(job, log, user=user).tables) == ["events", "states", "transitions"]
    assert not (tmp_path / "out").exists()
    published = sojourn.run(job, log).table("users").to_pylist()
    events, states, _, forecast = sojourn.check(job, log, user=user).tables.values()
    assert (len(events), str(states["since"][0])) == (rows, first)
    assert forecast["p_active"].to_pylist() == [
        it["p_active"] for it in published if it["user_id"] == user
    ]
    with pytest.raises(sojourn.ConfigError, match="no user 'nobody'"):
        sojourn.check(job, log, user="nobody")


def test_each_reason_for_rejecting_has_its_first_rows(tmp_path):
    rows = ["user,time", "a,2024-01-01", *[",2024-01-02"] * 9, "b,soon", "a,2024-02-29"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    checked = sojourn.check(make_job(input={"path": str(tmp_path / "log.csv")}))
    assert checked.tables["rejects"]["row"].to_pylist() == [3, 4, 5, 12]
    assert checked.run.manifest.rows.rejected == {"no user": 9, "unreadable time": 1}


def test_a_joined_table_shows_its_matches_and_its_rows_of_one_user(tmp_path):
    (tmp_path / "log.csv").write_text("user,time\n1,2024-01-01\n2,2024-03-31\n")
    (tmp_path / "paid.csv").write_text("user,time,end\n1,2024-02-01,\ncus_2,2024-02-01,\n")
    job = make_job(
        "continuous",
        input={"path": str(tmp_path / "log.csv"), "timezone": "Asia/Tokyo"},
        variables={"billing": {"path": str(tmp_path / "paid.csv"), "end": "end"}},
        states={"join": {"paid": {"billing": "active"}}},
        engine={"buckets": 4},
    )
    assert sojourn.check(job).tables["other tables"].to_pylist() == [
        {"table": "variables.billing", "users": 2, "also_in_input": 1}
    ]
    story = sojourn.check(job, user="1").tables
    assert story["rows of [variables.billing]"]["file"].to_pylist() == [str(tmp_path / "paid.csv")]
    assert str(story["states"]["since"][-1].as_py()) == "2024-02-01 00:00:00+09:00"
