"""Situations that break other retention tools."""

import shutil
from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest

import sojourn

from support import log_table, make_job, statistics_by_user

ON, OFF = "active", "inactive"


def days(first, count, step=1):
    return [str(date.fromisoformat(first) + timedelta(step * n)) for n in range(count)]


def test_an_unfinished_week_is_never_counted_as_inactivity():
    log = log_table([("a", friday) for friday in days("2024-01-05", 4, step=7)])
    run = sojourn.run(make_job("week"), log, as_of="2024-01-31")
    assert statistics_by_user(run)["a"]["counts"] == {(ON, ON): 3}
    assert run.table("users")["period_start"][0].as_py() == date(2024, 1, 29)
    assert any("floored to 2024-01-29" in note for note in run.manifest.notes)


def test_a_silent_cohort_is_inactive_up_to_as_of():
    log = log_table([("quiet", "2022-01-10"), *(("b", day) for day in days("2022-01-01", 761))])
    user = statistics_by_user(sojourn.summarize(make_job(), log))["quiet"]
    assert user["counts"] == {(ON, OFF): 1, (OFF, OFF): 23}


@pytest.mark.parametrize(("order", "winner"), [(None, "c"), (["c", "a", "b"], "b")])
def test_of_two_states_at_one_instant_the_last_in_order_wins(order, winner):
    rows = [("u", 0, "a"), ("u", 2, "b"), ("u", 2, "c"), ("u", 5, "a"), ("v", 1, "a")]
    job = make_job(
        "continuous", input={"state": "label", "time_format": "number"}, states={"order": order}
    )
    run, shuffled = (sojourn.run(job, log_table(log)) for log in (rows, rows[::-1]))
    assert statistics_by_user(run)["u"]["counts"] == {("a", winner): 1, (winner, "a"): 1}
    assert run.table("users") == shuffled.table("users")
    assert run.manifest.rows.ties == 1
    assert sum(run.table("totals")["expected"].to_pylist()) == pytest.approx(2)


def test_the_same_file_twice_gives_the_same_forecast(tmp_path):
    log = sojourn.simulate(users=200, days=121)
    pa.parquet.write_table(log, tmp_path / "a.parquet")
    job = make_job(input={"path": str(tmp_path), "user": "user_id"})
    once = sojourn.run(job)
    shutil.copy(tmp_path / "a.parquet", tmp_path / "b.parquet")
    twice = sojourn.run(job)
    assert twice.table("users") == once.table("users")
    assert twice.manifest.rows == once.manifest.rows


def test_periods_follow_the_time_zone():
    log = log_table([("a", "2024-03-01T02:00Z")])
    job = make_job("day", input={"timezone": "America/New_York"})
    assert sojourn.summarize(job, log).table("statistics")["start"][0].as_py() == date(2024, 2, 29)


@pytest.mark.parametrize("timeout", [None, "1d"])
@pytest.mark.parametrize("hour", ["00:00", "23:59"])
@pytest.mark.parametrize(
    ("zone", "first"),
    [
        ("America/New_York", "2024-03-08"),
        ("America/New_York", "2024-11-01"),
        ("America/Santiago", "2024-09-06"),
    ],
)
def test_a_clock_change_loses_and_doubles_no_day(zone, first, hour, timeout):
    log = log_table([("a", f"{day} {hour}") for day in days(first, 5)])
    job = make_job("day", input={"timezone": zone}, states={"timeout": timeout})
    assert statistics_by_user(sojourn.summarize(job, log))["a"]["counts"] == {(ON, ON): 4}


def test_ids_are_spelled_as_given(tmp_path):
    ids = ["007", "7", "NA", "1234567890123456789"]
    (tmp_path / "log.csv").write_text("user,time\n" + "".join(f"{id},2024-01-31\n" for id in ids))
    run = sojourn.run(make_job(horizon=1, input={"path": str(tmp_path)}))
    assert sorted(run.table("users")["user_id"].to_pylist()) == sorted(ids)


def test_ages_that_a_cohort_has_not_reached_are_forecast_and_never_observed():
    rows = [("old", day) for day in ("2024-01-05", "2024-02-05", "2024-04-30")]
    rows += [("gone", "2024-01-09"), ("young", "2024-04-02")]
    run = sojourn.run(make_job(horizon=2), log_table(rows))
    cohorts = run.table("cohorts").to_pylist()
    january, april = ([row for row in cohorts if row["cohort"].month == it] for it in (1, 4))
    assert [row["p_active"] for row in january if row["observed"]] == [1, 0.5, 0, 0.5]
    ages = [(row["age"], row["observed"], row["forecast"]) for row in april]
    assert ages == [(0, 1, 0), (1, 0, 1), (2, 0, 1)]
    young = [row["p_active"] for row in run.table("users").to_pylist() if row["user_id"] == "young"]
    assert [row["p_active"] for row in april[1:]] == pytest.approx(young)
    assert min(young) > 0


@pytest.mark.parametrize(
    ("times", "period", "as_of"),
    [
        (["2024-01-10", "2024-02-03", "2024-03-30"], "month", "2024-03-01"),
        (["2024-01-10", "2024-02-03", "2024-03-31"], "month", "2024-04-01"),
        (["2024-01-01", "2024-02-01", "2024-03-01"], "month", "2024-04-01"),
        (["2024-01-15", "2024-02-15", "2024-03-15", "2024-04-15"], "month", "2024-05-01"),
        (["2023-11-10", "2024-06-30"], "quarter", "2024-07-01"),
        (["2024-01-02", "2024-01-13"], "week", "2024-01-08"),
        (["2024-01-02", "2024-01-13 08:00"], "continuous", "2024-01-13T08:00:00.000001+00:00"),
    ],
)
def test_the_default_as_of_comes_from_the_data(times, period, as_of):
    log = log_table([("a", time) for time in times])
    assert sojourn.summarize(make_job(period), log).manifest.as_of == as_of


def test_a_numeric_period_is_not_thrown_by_binary_fractions():
    log = log_table([("a", step / 10) for step in range(8)])
    run = sojourn.summarize(make_job(0.1, input={"time_format": "number"}), log)
    assert statistics_by_user(run)["a"]["counts"] == {(ON, ON): 7}


@pytest.mark.parametrize("late", ["2999-01-01", "2025-01-20"])
def test_stray_dates_are_rejected_and_stretch_nothing(tmp_path, late):
    rows = [f"u{n % 50},{day}" for n, day in enumerate(days("2024-01-01", 91) * 12)]
    (tmp_path / "log.csv").write_text("\n".join(["user,time", "x,1970-01-01", *rows, f"u1,{late}"]))
    run = sojourn.run(make_job(input={"path": str(tmp_path)}))
    assert (run.manifest.as_of, run.manifest.users) == ("2024-04-01", 50)
    assert sorted(run.table("rejects")["row"].to_pylist()) == [2, len(rows) + 3]
    assert (run.manifest.rows.used, run.manifest.rows.after_as_of) == (len(rows), 0)


def test_nothing_from_as_of_on_has_any_effect():
    log = sojourn.simulate(users=300, days=200).select(["user_id", "time", "event"])
    before = log.filter(pa.compute.field("time") < datetime(2024, 5, 1))
    later = log.slice(len(before))
    changed = later.set_column(2, "event", pa.array(["new"] * len(later)))
    job = make_job(input={"user": "user_id", "state": "event"})
    runs = [
        sojourn.run(job, events, as_of="2024-05-01")
        for events in (log, before, pa.concat_tables([before, changed]))
    ]
    for table in ("users", "totals", "cohorts"):
        assert runs[0].table(table) == runs[1].table(table) == runs[2].table(table)
