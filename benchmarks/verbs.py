"""Each verb through the command, Python and the DAG, and the first run after installation."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sojourn

from logs import AS_OF, Log, write_job
from measure import (
    DATA,
    EXAMPLES,
    SOJOURN,
    clear_output,
    compare,
    print_header,
    print_row,
    run_once,
)

ROOT = Path(__file__).parents[1]
AIRFLOW = ROOT / ".venv-airflow" / "bin"
LOGS = Log(20_000), Log(20_000_000)
STAGES = "summarize", "fit", "forecast", "publish"
DAG = """
# A file for airflow.
from sojourn.orchestration import make_dag

dag = make_dag({job!r}, "timed", command={command!r})
if __name__ == "__main__":
    import time

    began = time.perf_counter()
    assert dag.test(run_conf={{"as_of": {as_of!r}}}).state == "success"
    print("seconds", time.perf_counter() - began)
"""


def by_command(verb, job, log):
    words = [job, "--as-of", AS_OF]
    if verb == "init":
        words = [log.folder, "--output", DATA / "guessed.toml", "--force"]
    return run_once([*SOJOURN, verb, *words])[0]


def by_python(verb, job, log):
    """In a process that has already imported everything."""
    began = time.perf_counter()
    if verb == "init":
        sojourn.init(log.folder, DATA / "guessed.toml", force=True)
    else:
        getattr(sojourn, verb)(job, as_of=AS_OF)
    return time.perf_counter() - began


def time_verbs(call, log):
    job, seconds = write_job(log), {}
    for verb in ("init", "check", *STAGES, "run", "backtest", "evaluate"):
        if verb in ("summarize", "run"):
            clear_output()
        seconds[verb] = call(verb, job, log)
    return seconds


def by_dag(log):
    """`dag.test()` on SQLite, with Airflow's own start left out."""
    clear_output()
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, "dags", "timed.py")
        file.parent.mkdir()
        file.write_text(DAG.format(job=str(write_job(log)), command=SOJOURN, as_of=AS_OF))
        settings = {"AIRFLOW_HOME": home, "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
        environment = os.environ | settings | {"PYTHONPATH": str(ROOT / "src")}
        for words in [AIRFLOW / "airflow", "db", "migrate"], [AIRFLOW / "python", file]:
            done = subprocess.run(
                words, env=environment, capture_output=True, text=True, check=True
            )
    return float(done.stdout.rpartition("seconds")[2].split()[0])


def verbs():
    time_verbs(by_python, LOGS[0])  # Compiles the kernels.
    columns = [time_verbs(call, log) for log in LOGS for call in (by_command, by_python)]
    print_header("Verb", *(f"{log.events:,}: {it}" for log in LOGS for it in ("command", "Python")))
    for verb in columns[0]:
        print_row(f"`{verb}`", *(f"{it[verb]:.2f} s" for it in columns))
    if AIRFLOW.exists():
        print_row("The DAG", *(it for log in LOGS for it in (f"{by_dag(log):.1f} s", "")))


def starts():
    commands = {
        "`sojourn --help`": [*SOJOURN, "--help"],
        "Importing Beam, Dask, Numba and SciPy": [
            *(sys.executable, "-c", "import apache_beam, dask, numba, scipy")
        ],
        "`sojourn run` on cdnow": [*SOJOURN, "run", EXAMPLES / "cdnow.toml"],
    }
    results = compare(commands, 3, lambda: shutil.rmtree(EXAMPLES / "out", True), warm=True)
    with tempfile.TemporaryDirectory() as folder:
        demo = ["env", f"SOJOURN_CACHE={folder}/cache", *SOJOURN, "demo", "--output"]
        results["The first `sojourn demo`, which compiles"] = run_once([*demo, f"{folder}/first"])
        results["The second"] = run_once([*demo, f"{folder}/second"])
    print_header("Process", "Time")
    for name, (seconds, peak) in results.items():
        print_row(name, f"{seconds:.2f} s, {peak:,.0f} MB")


if __name__ == "__main__":
    starts()
    verbs()
