"""The example DAGs in real Airflow, which has an environment of its own and calls our command."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

import sojourn

from support import ROOT, require

AIRFLOW = Path(os.environ.get("SOJOURN_AIRFLOW_ENV", ROOT / ".venv-airflow")) / "bin"


def test_the_example_dags_run_with_the_right_as_of(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("jobs") / "{{ no template }}"
    tmp_path.mkdir()
    require((AIRFLOW / "airflow").exists(), "Airflow is not installed; run `make airflow`")
    for job in (ROOT / "examples" / "dags").glob("*.toml"):
        shutil.copy(job, tmp_path)
    for name, network in ("events", False), ("subscriptions", True):
        (tmp_path / name).mkdir()
        pq.write_table(sojourn.simulate(300, 230, network=network), tmp_path / name / "log.parquet")
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path.parent / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "examples" / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "PYTHONPATH": os.pathsep.join(str(ROOT / it) for it in ("src", "examples/dags")),
        "SOJOURN_JOBS": str(tmp_path),
        "SOJOURN": shlex.join([sys.executable, "-m", "sojourn"]),
    }
    driver = Path(__file__).with_name("airflow_driver.py")
    for words in [AIRFLOW / "airflow", "db", "migrate"], [AIRFLOW / "python", driver]:
        result = subprocess.run(
            words, env=environment, capture_output=True, text=True, timeout=400, check=False
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-3000:]

    found = json.loads((tmp_path / "found.json").read_text())
    assert found["loaded"] == []
    assert found["retries"] == [2]
    assert found["stopped"] == -signal.SIGTERM
    assert found["no model"]["tasks"]["fit"] == ["failed", 1]
    runs = {
        name: (found[name]["state"], found[name].get("as_of"))
        for name in ("cron", "backfill", "undated", "parameter")
    }
    assert runs == {
        "cron": ("success", "2024-08-01"),
        "backfill": ("success", "2024-08-01"),
        "undated": ("success", "2024-08-01"),
        "parameter": ("success", "2024-07-15"),
    }
    assert len(list((tmp_path / "out" / "nightly" / "runs").iterdir())) == 2
    assert found["assets"].count((tmp_path / "out" / "nightly" / "latest.json").as_uri()) == 2
