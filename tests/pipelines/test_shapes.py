"""Multistate rows, survival tables and joined tables give what their plain logs give."""

import csv
import itertools
import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn

from support import example_job, make_job, shared, statistics_by_user


def ebmt_moves():
    with shared("ebmt.csv").open() as file:
        pairs = itertools.pairwise(csv.DictReader(file))
        return [
            (a["id"], a["state"], b["state"], a["time"], b["time"])
            for a, b in pairs
            if a["id"] == b["id"]
        ]


def write(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


@pytest.mark.parametrize("as_of", [None, 400])
@pytest.mark.parametrize("layout", ["censored rows", "survival", "a row for each possible move"])
def test_multistate_rows_give_the_statistics_of_the_event_log(tmp_path, layout, as_of):
    moves = ebmt_moves()
    if layout == "censored rows":
        header = "id,from,to,entry,exit"
        rows = [(user, a, "cens" if a == b else b, *times) for user, a, b, *times in moves]
    elif layout == "survival":
        header = "id,istate,event,tstart,tstop"
        rows = [(user, a, "censor" if a == b else b, *times) for user, a, b, *times in moves]
    else:
        header, edges = "id,from,to,Tstart,Tstop,time,status", {it[1:3] for it in moves}
        rows = [
            (user, a, to, start, stop, float(stop) - float(start), int(to == b))
            for user, a, b, start, stop in moves
            for source, to in sorted(edges)
            if source == a != to
        ]
    random.Random(0).shuffle(rows)
    draft = sojourn.init(write(tmp_path / "log.csv", header, rows), tmp_path / "job.toml")
    run = sojourn.summarize(draft.path, as_of=as_of)
    counted = run.manifest.rows
    assert counted.read == counted.used + counted.after_as_of == len(rows)
    ours = statistics_by_user(run)
    if as_of is None:
        assert ours == statistics_by_user(sojourn.summarize(example_job("ebmt")))
        assert sojourn.fit(run).model.log_likelihood == pytest.approx(-22482.159764, abs=1e-3)
    else:
        followed = sum(min(float(it[4]), as_of) - min(float(it[3]), as_of) for it in moves)
        assert sum(sum(it["exposure"].values()) for it in ours.values()) == pytest.approx(followed)


def test_possible_moves_with_no_status_are_refused(tmp_path):
    rows = [(1, "a", "b", 0, 5), (1, "a", "c", 0, 5), (2, "a", "b", 0, 7), (2, "a", "c", 0, 7)]
    log = write(tmp_path / "log.csv", "id,from,to,start,stop", rows)
    with pytest.raises(sojourn.DataError, match=r"several states at \d.*\[input\].status"):
        sojourn.run(sojourn.init(log, tmp_path / "job.toml").path)


@pytest.mark.parametrize(
    ("cohort", "expected"), [("regular", "0.704, 1.182"), ("high_end", "0.668, 3.806")]
)
def test_a_survival_table_gives_fader_and_hardies_parameters(tmp_path, cohort, expected):
    job = tmp_path / "job.toml"
    text = sojourn.init(shared("fader_hardie_survival.csv"), job).text
    job.write_text(text.replace('"regular"', f'"{cohort}"'))
    run = sojourn.run(job, as_of=8)
    [edge] = run.model.effects()
    assert f"{edge['alpha']:.3f}, {edge['beta']:.3f}" == expected
    assert any(f"Beta({expected})" in note for note in run.manifest.notes)
    curve = run.table("cohorts")["p_active"].to_pylist()
    # The shifted beta-geometric's retention rate.
    assert curve[8] / curve[7] == pytest.approx(
        (edge["beta"] + 7) / (edge["alpha"] + edge["beta"] + 7), 1e-5
    )


def survival(tmp_path, text, **keys):
    (tmp_path / "table.csv").write_text(text)
    source = {"path": str(tmp_path / "table.csv"), "time": "age", "surviving": "left", **keys}
    return sojourn.run({"input": source, "forecast": {"horizon": 2}})


@pytest.mark.parametrize(
    "text",
    [
        "age,left\n0,1\n1,0.625\n2,0.5\n3,0.45\n",
        "age,left\n3,45%\n2,50%\n1,62.5%\n4,n/a\n5,\n",
        "Cohort of May\nAge;Left\n0;100,0 %\n1;62,5 %\n2;50,0 %\n3;45,0 %\n",
        "age,left\n0,80\n1,50\n2,40\n3,36\n",
        "age,left\n1,100\n2,62.5\n3,50\n4,45\n",
    ],
)
def test_shares_percentages_and_counts_give_one_curve(tmp_path, text):
    cohorts = survival(tmp_path, text).table("cohorts")
    assert cohorts["p_active"].to_pylist()[:4] == pytest.approx([1, 0.625, 0.5, 0.45])
    assert len(cohorts) == 6


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,100\n1,60\n2,65", "never return"),
        ("0,100\n1,60\n3,50", "from age 1 to 3"),
        ("0,100\n1,60\n1,50", "pick one of several cohorts"),
        ("1,631\n2,468", "Add age 0"),
        ("0,100\n1,most", "row 3: unreadable amount"),
        ("0,100", "two ages"),
    ],
)
def test_a_table_that_is_no_survival_curve_is_refused(tmp_path, rows, message):
    with pytest.raises(sojourn.DataError, match=message):
        survival(tmp_path, f"age,left\n{rows}\n")


USERS, STEPS = st.sampled_from("abcd"), st.integers(0, 9)


@settings(max_examples=25)
@given(
    events=st.lists(st.tuples(USERS, STEPS), max_size=15),
    spells=st.lists(
        st.tuples(USERS, st.integers(-4, 11), st.integers(1, 6)), min_size=1, max_size=5
    ),
)
def test_a_user_is_paid_during_a_spell_and_otherwise_as_their_activity_says(
    tmp_path, events, spells
):
    events = [("z", 0), ("z", 9), *events]
    spells = [("z", 2, 4), *((user, start, start + length) for user, start, length in spells)]
    billing = {"path": str(write(tmp_path / "billing.csv", "who,from,to", spells)), "user": "who"}
    job = make_job(
        1,
        input={
            "path": str(write(tmp_path / "log.csv", "user,time", events)),
            "time_format": "number",
        },
        variables={"billing": billing | {"time": "from", "end": "to"}},
        states={"join": {"paid": {"billing": "active"}}},
    )
    expected = {}
    for user in {row[0] for row in events + spells}:
        first = min(row[1] for row in events + spells if row[0] == user)
        states = [
            "paid"
            if any(who == user and start <= step < end for who, start, end in spells)
            else ["inactive", "active"][(user, step) in events]
            for step in range(max(first, 0), 10)
        ]
        if states:
            pairs = list(itertools.pairwise(states))
            expected[user] = states[-1], {it: pairs.count(it) for it in pairs}
    ours = statistics_by_user(sojourn.summarize(job))
    assert {user: (it["state"], it["counts"]) for user, it in ours.items()} == expected


def test_a_joined_job_forecasts_everyone_and_accounts_for_both_tables(tmp_path):
    log = sojourn.simulate(users=300).select(["user_id", "time"])
    users = log["user_id"].unique().to_pylist()
    rows = [
        (user, "2024-06-15", "2025-02-15" * (at % 2), "pro") for at, user in enumerate(users[:99])
    ]
    rows += [("pays but never comes", "2019-01-31", "", "team"), ("", "2024-01-01", "", "pro")]
    billing = {"path": str(write(tmp_path / "billing.csv", "user_id,start,end,plan", rows))}
    job = make_job(
        input={"user": "user_id"},
        variables={"billing": billing | {"time": "start", "end": "end", "state": "plan"}},
        states={
            "join": {
                "idle": {"billing": ["pro", "Team"], "state": "inactive"},
                "paid": {"billing": ["pro", "team"]},
            },
            "order": ["paid", "idle", "active", "inactive"],
        },
    )
    run = sojourn.run(job, pa.table(log))
    assert run.manifest.states == ("paid", "idle", "active", "inactive")
    assert statistics_by_user(run)["pays but never comes"]["state"] == "idle"
    assert len(run.table("users")) == 3 * (len(users) + 1)
    counted = run.manifest.other_rows["variables.billing"]
    assert (counted.read, counted.used, counted.rejected) == (101, 100, {"no user": 1})
    assert len(sojourn.backtest(job, log, cutoffs=1).scores)


def test_a_joined_table_spells_its_own_dates_but_must_share_users_with_the_log(tmp_path):
    events = [(user, f"01/0{month}/2024") for user in range(12) for month in (1, 2, 3)]
    log = {"path": str(write(tmp_path / "log.csv", "user,time", events)), "time_format": "%d/%m/%Y"}

    def summarize(prefix):
        spells = [(f"{prefix}{user}", 1_706_745_600, "") for user in range(12)]
        billing = {"path": str(write(tmp_path / "billing.csv", "user,time,end", spells))}
        keys = {"variables": {"billing": billing | {"end": "end"}}}
        join = {"join": {"paid": {"billing": "active"}}}
        return sojourn.summarize(make_job(input=log, states=join, **keys))

    assert statistics_by_user(summarize(""))["3"]["counts"] == {
        ("active", "paid"): 1,
        ("paid", "paid"): 1,
    }
    with pytest.raises(sojourn.DataError, match=r"None of the 12 users of \[variables.billing"):
        summarize("cus_")
