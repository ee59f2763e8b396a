"""Gates, outages, grades, refits and tidying."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import sojourn

from support import make_job

TIME = pc.field("time")


@pytest.fixture(scope="module")
def log():
    return sojourn.simulate(users=1_500, days=273)


@pytest.fixture
def job(tmp_path):
    return make_job(
        "week",
        input={"user": "user_id"},
        model={"family": "mixture"},
        output={"path": str(tmp_path)},
    )


def changed(job, **sections):
    return job | {name: job.get(name, {}) | keys for name, keys in sections.items()}


def test_tracking_that_was_down_is_not_published_as_churn(job, log, tmp_path):
    sojourn.run(job, log, as_of="2024-09-16")
    before, silent = (
        (tmp_path / "latest.json").read_text(),
        log.filter(datetime(2024, 9, 23) > TIME),
    )
    with pytest.raises(sojourn.GateError, match="stale"):
        sojourn.run(job, silent, as_of="2024-09-30")
    trickle = pa.concat_tables([silent, log.slice(len(silent))[::10]])
    with pytest.raises(sojourn.GateError, match="Volume collapsed"):
        sojourn.run(job, trickle, as_of="2024-09-30")
    assert (tmp_path / "latest.json").read_text() == before


@pytest.mark.parametrize("family", ["mixture", "auto"])
@pytest.mark.parametrize("outage", [(23, 30), (2, 16)])
def test_a_declared_outage_is_unobserved(job, log, family, outage):
    start, end = (datetime(2024, 9, day) for day in outage)
    job, holed = changed(job, model={"family": family}), log.filter((start > TIME) | (end <= TIME))
    runs = [
        sojourn.run(job, log, as_of="2024-09-30"),
        sojourn.run(changed(job, input={"outages": [[start, end]]}), holed, as_of="2024-09-30"),
    ]
    whole, declared = (run.table("totals")["existing"][0].as_py() for run in runs)
    assert declared == pytest.approx(whole, rel=0.1)


def test_too_many_rejects_are_not_published(job, log):
    time = log["time"].cast(pa.string()).to_numpy(zero_copy_only=False)
    time[::10] = "soon"
    broken = log.set_column(1, "time", pa.array(time))
    with pytest.raises(sojourn.GateError, match="unreadable time"):
        sojourn.run(job, broken)
    assert sojourn.run(changed(job, gates={"rejects": 0.2}), broken).manifest.rows.rejected


def test_each_run_grades_the_forecasts_before_it(job, log):
    first = sojourn.run(job, log, as_of="2024-09-02").table("totals").to_pandas()
    run = sojourn.run(job, log, as_of="2024-09-16")
    grades = run.table("grades").to_pandas().query("state == 'active'")
    np.testing.assert_allclose(grades["expected"], first.query("state == 'active'")["expected"][:2])
    week = log.filter((datetime(2024, 9, 9) <= TIME) & (datetime(2024, 9, 16) > TIME))
    assert grades["actual"].tolist()[1] == len(week["user_id"].unique())
    assert "Forecasts published earlier" in Path(run.folder, "report.html").read_text()


def test_a_backfill_does_not_rewrite_what_was_forecast(job, log):
    sojourn.run(job, log, as_of="2024-09-02")
    grades = sojourn.run(job, log, as_of="2024-09-16").table("grades")
    sojourn.run(changed(job, model={"family": "markov"}), log, as_of="2024-09-02")
    assert sojourn.run(job, log, as_of="2024-09-16").table("grades") == grades


def test_an_id_too_large_for_arrow_is_the_users_error(job):
    with pytest.raises(sojourn.DataError, match="as a table"):
        sojourn.run(job, {"user_id": [2**70], "time": ["2024-09-02"]})


def test_refits_can_be_rarer_than_runs(job, log):
    job = changed(job, model={"refit_every": 2})
    dates = ["2024-09-02", "2024-09-09", "2024-09-16", "2024-08-05"]
    fitted = [sojourn.run(job, log, as_of=as_of).model.as_of for as_of in dates]
    assert fitted == ["2024-09-02", "2024-09-02", "2024-09-16", "2024-08-05"]


def test_old_runs_are_pruned_and_nothing_else_is(job, log, tmp_path):
    job = changed(job, output={"keep": 2})
    folders = [Path(sojourn.run(job, log).folder)]
    theirs = [folders[0] / "users" / "notes.txt", tmp_path / "runs" / "mine" / "model.json"]
    theirs.append(tmp_path / f"notes.{'a' * 32}.tmp")
    drafts = [folder / f".{'a' * 32}.tmp" for folder in (tmp_path, folders[0] / "users")]
    for path in theirs + drafts:
        path.parent.mkdir(exist_ok=True)
        path.write_text("keep me")
    folders += [Path(sojourn.run(job, log).folder) for _ in range(3)]
    assert [(folder / "model.json").exists() for folder in folders] == [False, False, True, True]
    assert not folders[1].exists()
    assert all(path.exists() for path in theirs)
    assert not any(path.exists() for path in drafts)


def test_runs_at_once_leave_the_latest_whole(job, log, tmp_path):
    dates = ["2024-09-02", "2024-09-23", "2024-09-09"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda as_of: sojourn.run(job, log, as_of=as_of), dates))
    alone = sojourn.run(job | {"output": {}}, log, as_of="2024-09-23")
    assert sojourn.read(tmp_path, "users") == alone.table("users")
