import pyarrow as pa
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
