import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import sojourn
from sojourn.storage.tables import read_table
from sojourn.transforms import Forecast, ReadStatistics, Summarize

from support import make_job

JOB = make_job(input={"user": "user_id"}, engine={"buckets": 4})


@pytest.mark.parametrize("shards", [1, 3])
def test_the_transforms_work_in_a_users_own_pipeline(tmp_path, shards):
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.testing.util import assert_that, equal_to

    log = sojourn.simulate(users=300, days=152)
    pq.write_table(log, tmp_path / "log.parquet", row_group_size=500)
    run = sojourn.run(JOB, log)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        summary = (
            pipeline
            | beam.io.ReadFromParquetBatched(str(tmp_path / "log.parquet"))
            | Summarize(JOB, tmp_path / "work", shards=shards)
        )
        _ = summary | Forecast(JOB, run.model, tmp_path / "forecast", shards=shards)
        rows = summary | ReadStatistics() | beam.FlatMap(pa.Table.to_pylist)
        assert_that(rows, equal_to(run.table("statistics").to_pylist()))
    assert read_table(str(tmp_path / "forecast"), "users") == run.table("users")


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("other", ["users", "variables.billing"])
def test_a_table_with_its_own_path_is_read_once(tmp_path, other, shards):
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.testing.util import assert_that, equal_to

    log = sojourn.simulate(users=100, days=152).select(["user_id", "time"])
    first_events = log.group_by("user_id").aggregate([("time", "min")])
    plans = pc.if_else(pa.array([row % 2 == 0 for row in range(len(first_events))]), "paid", "free")
    path = str(tmp_path / "other.parquet")
    pq.write_table(first_events.append_column("plan", plans), path)
    if other == "users":
        job = JOB | {"users": {"path": path, "signup": "time_min", "features": ["plan"]}}
    else:
        job = JOB | {
            "variables": {"billing": {"path": path, "time": "time_min", "state": "plan"}},
            "states": {"join": {"paying": {"billing": "paid"}}},
        }
    run = sojourn.summarize(job, log)
    for part, start in enumerate(range(0, len(log), len(log) // 3)):
        pq.write_table(log.slice(start, len(log) // 3), tmp_path / f"log-{part}.parquet")
    with beam.Pipeline(FnApiRunner()) as pipeline:
        summary = (
            pipeline
            | beam.io.ReadFromParquetBatched(str(tmp_path / "log-*.parquet"))
            | Summarize(job, tmp_path / "work", shards=shards)
        )
        rows_read = summary | beam.Map(lambda summary: summary.rows[other].read)
        assert_that(rows_read, equal_to([len(first_events)]), label="Rows read")
        rows = summary | ReadStatistics() | beam.FlatMap(pa.Table.to_pylist)
        assert_that(rows, equal_to(run.table("statistics").to_pylist()))
