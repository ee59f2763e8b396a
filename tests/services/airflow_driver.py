"""Runs inside Airflow's own environment: try the example DAGs, and print what happened as JSON."""

import json
import sys
from datetime import UTC, datetime

from airflow.models.asset import AssetEvent
from airflow.utils.session import create_session
from sojourn_dags import JOBS, network, nightly, scoring

from sojourn.orchestration import _run, make_dag


def attempt(dag, **options):
    run = dag.test(**options)
    tasks = {
        it.task_id.split(".")[-1]: (str(it.state), it.try_number) for it in run.get_task_instances()
    }
    latest = JOBS / "out" / dag.dag_id.removeprefix("sojourn_") / "latest.json"
    return {"state": str(run.state), "tasks": tasks} | (
        json.loads(latest.read_text()) if latest.exists() else {}
    )


found = {"loaded": sorted({"apache_beam", "dask", "numba"} & sys.modules.keys())}
owned = make_dag(JOBS / "nightly.toml", "owned", default_args={"owner": "growth"})
found["retries"] = list({task.retries for task in owned.tasks})
found["stopped"] = _run(["sh", "-c", "sleep 1; kill $PPID; exec sleep 20"])[0]
found["no model"] = attempt(scoring, logical_date=None, run_after=datetime(2024, 8, 2, tzinfo=UTC))
found["cron"] = attempt(nightly, logical_date=datetime(2024, 8, 1, 3, tzinfo=UTC))
found["backfill"] = attempt(nightly, logical_date=datetime(2024, 6, 1, 3, tzinfo=UTC))
(JOBS / "model.json").write_bytes(
    (JOBS / "out/nightly" / found["cron"]["run"] / "model.json").read_bytes()
)
found["undated"] = attempt(scoring, logical_date=None, run_after=datetime(2024, 8, 3, tzinfo=UTC))
found["parameter"] = attempt(network, run_conf={"as_of": "2024-07-15"})
with create_session() as session:
    found["assets"] = [event.uri for event in session.query(AssetEvent)]
(JOBS / "found.json").write_text(json.dumps(found))
