"""Statistics equal a naive loop, however the log is ordered, split and bucketed."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyarrow import csv

import sojourn
from sojourn.core.time import Clock
from sojourn.history import spill
from sojourn.history.catalog import read_catalogs
from sojourn.history.histories import read_histories

import naive
from support import log_table, make_job, statistics_by_user

ENTER = {"subscribe": "paid", "cancel": "free", "quit": "inactive"}
KINDS = {
    "activity": ({}, {}),
    "column": ({"state": "label"}, {}),
    "rules": ({"event": "label"}, {"enter": ENTER, "activity": ["play"], "active": "free"}),
}
USERS = st.sampled_from(["1", "22", "0", "007", "NA", "é", "9999999999999999999", "x" * 21])
LOGS = st.lists(
    st.tuples(
        USERS, st.integers(-8, 60).map(lambda n: n / 2), st.sampled_from([*ENTER, "play", "ad"])
    ),
    min_size=1,
    max_size=40,
)


def write_parts(log, folder, cuts):
    """Cut the log into files of three formats."""
    for index, rows in enumerate(np.split(np.arange(len(log)), sorted(cuts))):
        if not len(rows):
            continue
        table = log_table([log[row] for row in rows])
        if index % 3 == 0:
            pq.write_table(table, folder / f"{index}.parquet", row_group_size=5)
        elif index % 3 == 1:
            csv.write_csv(table, folder / f"{index}.csv")
        else:
            (folder / f"{index}.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))


def expected_statistics(log, kind, period, timeout, follow_up, as_of):
    labels = {label for _, _, label in log}
    enter = {"activity": {}, "column": {label: label for label in labels}, "rules": ENTER}[kind]
    active = "free" if kind == "rules" else "active"
    timeout_from = (labels if timeout else set()) if kind == "column" else {active}
    expected = {}
    for user, rows in naive.by_user(log, as_of).items():
        events = [row for row in rows if kind != "rules" or row[1] != "ad"]
        if not events:
            continue
        last = max(rows)[0]
        rules = enter, timeout, timeout_from, active
        if period == "continuous":
            end = last if follow_up == "last_event" else as_of
            expected[user] = naive.continuous_statistics(events, end, *rules)
        else:
            starts = [
                start for start in range(-6, as_of, period) if follow_up == "as_of" or start <= last
            ]
            states = naive.period_states(events, [(it, it + period) for it in starts], *rules)
            expected[user] = naive.discrete_statistics(states)
    return expected


@pytest.mark.parametrize("period", [3, "continuous"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(
    log=LOGS,
    cuts=st.lists(st.integers(0, 40), max_size=3),
    buckets=st.sampled_from([1, 2, 16]),
    timeout=st.sampled_from([None, 1.5, 3, 7]),
    follow_up=st.sampled_from(["as_of", "last_event"]),
    as_of=st.sampled_from([12, 27, 36]),
)
def test_statistics_equal_a_naive_loop(kind, period, log, cuts, buckets, timeout, follow_up, as_of):
    if period == "continuous" and kind != "column":
        timeout = timeout or 2
    expected = expected_statistics(log, kind, period, timeout, follow_up, as_of)
    assume(expected)
    columns, rules = KINDS[kind]
    with tempfile.TemporaryDirectory() as folder:
        write_parts(log, Path(folder), cuts)
        job = make_job(
            period,
            input={"path": folder, "time_format": "number", "follow_up": follow_up} | columns,
            states=rules | {"timeout": timeout},
            engine={"buckets": buckets},
        )
        run = sojourn.summarize(job, as_of=as_of)
    assert statistics_by_user(run) == expected
    rows = run.manifest.rows
    assert rows.read == rows.used + rows.ignored + rows.after_as_of
    if not any("copy" in note for note in run.manifest.notes):
        assert rows.after_as_of == sum(time >= as_of for _, time, _ in log)


def test_labels_that_differ_by_case_padding_or_unicode_form_are_one_state():
    names = ["Payé", " PAYÉ ", "paye\u0301", "\uff30ayé\0"]
    log = log_table([("a", f"2024-0{month}-01", name) for month, name in enumerate(names, 1)])
    assert sojourn.summarize(make_job(input={"state": "label"}), log).manifest.states == ("Payé",)


def test_many_spills_and_heavy_users_equal_a_naive_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "SPILL_ROWS", 1_000)
    random = np.random.default_rng(0)
    users = (1_500 * random.random(12_000) ** 4).astype(int)
    log = list(zip(users.tolist(), random.integers(0, 40, len(users)).tolist(), strict=True))
    for part in range(12):
        table = log_table(log[part::12])
        typed = table.cast(pa.schema({"user": pa.string(), "time": pa.int64()}))
        pq.write_table(typed if part % 2 else table, tmp_path / f"{part}.parquet")
    job = make_job(3, input={"path": str(tmp_path), "time_format": "number"}, engine={"buckets": 4})
    expected = expected_statistics([(*row, "") for row in log], "activity", 3, None, "as_of", 42)
    assert statistics_by_user(sojourn.summarize(job)) == expected


def test_the_history_holds_every_event_in_order_whatever_as_of_is(tmp_path):
    random = np.random.default_rng(1)
    log = [(f"u{random.integers(9)}", random.random() * 50, "ab"[i % 2]) for i in range(2_000)]
    job = make_job(1, input={"time_format": "number", "state": "label"}, engine={"buckets": 4})
    run = sojourn.summarize(job, log_table(log), as_of=10)
    labels, stored = list(read_catalogs(run.work)["input"].labels), []
    for bucket in range(4):
        history = read_histories(f"{run.work}/history/input", bucket, Clock(1.0, None))
        assert all(key >> 62 == bucket for key in history.key.tolist())
        users = np.repeat(history.user_id.to_pylist(), np.diff(history.offsets))
        stored += zip(users, history.time, np.take(labels, history.value), strict=True)
    assert sorted(stored, key=lambda event: event[0]) == sorted(log)


def test_ids_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(
        spill, "encode_ids", lambda ends, _: np.full(len(ends) - 1, 2**63 + 5, "u8")
    )
    ids = ["ab", "cd", "ab", "abc", "a long one, 1", "a long one, 2"]
    run = sojourn.summarize(make_job(), log_table([(it, "2024-01-31") for it in ids]))
    assert sorted(run.table("statistics")["user_id"].to_pylist()) == sorted(set(ids))


def test_features_are_as_last_known_before_as_of():
    rows = [
        ("a", 1, "SE", 10.0),
        ("a", 2, "DE", None),
        ("a", 2, "BR", None),
        ("a", 3, None, None),
        ("a", 5, "US", 99.0),
        ("b", 1, None, None),
    ]
    job = make_job(1, input={"time_format": "number"}, model={"features": ["country", "age"]})
    for ordered in (rows, rows[::-1]):
        log = log_table(ordered, ["user", "time", "country", "age"])
        table = sojourn.summarize(job, log, as_of=5).table("statistics").sort_by("user_id")
        assert table["feature:country"].to_pylist() == ["DE", None]
        assert table["feature:age"].to_pylist() == [10.0, None]


def test_a_forbidden_transition_names_the_user_and_the_row(tmp_path):
    (tmp_path / "log.csv").write_text(
        "user,time,plan\nann,2024-01-05,free\nbob,2024-01-09,paid\n\nann,2024-02-01,paid\n"
        "bob,2024-03-03,free\nann,2024-03-31,paid\n"
    )
    job = make_job(
        input={"path": str(tmp_path), "state": "plan"}, states={"allowed": {"free": ["paid"]}}
    )
    with pytest.raises(
        sojourn.DataError, match=r"log.csv, row 6: user 'bob' moves from 'paid' to 'free'"
    ):
        sojourn.summarize(job)


def test_labels_that_differ_by_case_or_padding_are_one_state():
    log = log_table([("a", 1, "Paid"), ("a", 2, " PAID"), ("a", 3, "free"), ("b", 2, "paid ")])
    run = sojourn.summarize(make_job(1, input={"time_format": "number", "state": "label"}), log)
    assert run.manifest.states == ("Paid", "free")
    assert statistics_by_user(run)["a"]["counts"] == {("Paid", "Paid"): 1, ("Paid", "free"): 1}


def test_an_id_column_named_as_the_state_is_refused():
    log = log_table([("a", time, f"order-{time}") for time in range(500)])
    with pytest.raises(sojourn.DataError, match=r"500 states .* limit is 100"):
        sojourn.summarize(make_job(1, input={"time_format": "number", "state": "label"}), log)


def test_activity_in_continuous_time_becomes_sessions():
    times = ["10:00", "10:20", "10:45", "15:00"]
    log = log_table([("a", f"2024-05-01 {time}") for time in times])
    run = sojourn.summarize(make_job("continuous", "1d"), log, as_of="2024-05-02")
    user = statistics_by_user(run)["a"]
    assert user["counts"] == {("active", "inactive"): 2, ("inactive", "active"): 1}
    minutes = {state: days * 1440 for state, days in user["exposure"].items()}
    assert minutes == pytest.approx({"active": 75 + 30, "inactive": 14 * 60 - 105})


def test_a_users_table_gives_features_as_known_at_as_of(tmp_path):
    (tmp_path / "users.csv").write_text(
        "User;Updated;Tier\n1;0;gold\n1;4;silver\n1;7;lead\n3;1;gold\n;1;gold\n"
    )
    users = {"path": str(tmp_path / "users.csv"), "time": "updated", "features": ["tier"]}
    job = make_job(1, input={"time_format": "number"}, users=users)
    run = sojourn.summarize(job, log_table([(1, 2), (2, 3)]), as_of=6)
    table = run.table("statistics").sort_by("user_id")
    assert table["feature:tier"].to_pylist() == ["silver", None]
    rows = run.manifest.other_rows["users"]
    assert (rows.used, rows.ignored, rows.after_as_of, rows.rejected) == (2, 1, 1, {"no user": 1})


def test_a_users_table_needs_no_time():
    job = make_job(users={"user": "id", "features": ["age"]}, engine={"buckets": 4})
    log = log_table([(user, "2024-01-31") for user in range(20)])
    users = pa.table({"id": list(map(str, range(20))), "age": np.arange(30, 50)})
    table = sojourn.summarize(job, log, users=users).table("statistics").to_pydict()
    assert table["feature:age"] == [30 + int(user) for user in table["user_id"]]
