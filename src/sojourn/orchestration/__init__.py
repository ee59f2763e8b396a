"""A job file as an Airflow 3 DAG or task group.

Tasks call the `sojourn` command, which may live in another environment. So this package needs only
Airflow and the standard library, and computes nothing.
"""

import logging
import signal
import subprocess
import tomllib
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Asset, Param, TaskGroup, chain, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

Location = str | PathLike[str]

_BAD_JOB, _REFUSED = 2, 3
_log = logging.getLogger(__name__)


def make_dag(
    job: Location,
    dag_id: str,
    *,
    schedule: Any = "0 3 * * *",
    model: Location | None = None,
    command: Sequence[str] = ("sojourn",),
    wait: timedelta | None = timedelta(hours=6),
    **options: Any,
) -> DAG:
    """A DAG of `make_task_group`, with an `as_of` parameter. Other options go to `DAG`."""
    defaults = {
        "start_date": datetime(2020, 1, 1, tzinfo=UTC),
        "catchup": False,
        "max_active_runs": 1,
    }
    retries = {"retries": 2, "retry_delay": timedelta(minutes=5)}
    options["default_args"] = retries | (options.get("default_args") or {})
    as_of = Param(None, type=["null", "string"], description="Use only events before this time.")
    params = {"as_of": as_of, **options.pop("params", {})}
    with DAG(dag_id, schedule=schedule, params=params, **defaults | options) as dag:
        make_task_group(job, model=model, command=command, wait=wait)
    return dag


def make_task_group(
    job: Location,
    group_id: str = "sojourn",
    *,
    model: Location | None = None,
    command: Sequence[str] = ("sojourn",),
    wait: timedelta | None = timedelta(hours=6),
) -> TaskGroup:
    """Wait for the data, summarize, fit, forecast, and publish, which emits `output_asset(job)`.

    With `model`, that saved model stands in for the fit. With `wait=None`, nothing is waited for.
    """

    def call(verb: str, as_of: str, *more: str) -> tuple[int, str]:
        return _run([*command, verb, str(Path(job).absolute()), f"--as-of={as_of}", *more])

    # Paths are no arguments of a task, since Airflow would render them as Jinja templates.
    def stage(verb: str, as_of: str) -> None:
        more = [f"--model={model}"] if model and verb == "fit" else []
        _check(*call(verb, as_of, *more))

    def has_data(as_of: str) -> bool:
        code, message = call("summarize", as_of, "--fresh")
        return code != _REFUSED and _check(code, message)

    with TaskGroup(group_id) as group:
        as_of = task(task_id="as_of")(_as_of)()
        steps = []
        if wait:
            sensor = task.sensor(
                task_id="wait_for_data", mode="reschedule", poke_interval=600, timeout=wait
            )
            steps.append(sensor(has_data)(as_of))
        for verb in ("summarize", "fit", "forecast", "publish"):
            outlets = [output_asset(job)] if verb == "publish" else []
            steps.append(task(task_id=verb, outlets=outlets)(stage)(verb, as_of))
        chain(*steps)
    return group


def output_asset(job: Location) -> Asset:
    """Schedule on this to run after each forecast that the job publishes."""
    output = tomllib.loads(Path(job).read_text("utf-8-sig"))["output"]["path"]
    if "://" not in output:
        output = (Path(job).absolute().parent / Path(output).expanduser()).resolve().as_uri()
    return Asset(output.partition("?")[0].rstrip("/") + "/latest.json")


def _as_of() -> str:
    """Once per run, so that retries agree. The command floors it in the job's time zone."""
    context = get_current_context()
    if given := context["params"].get("as_of"):
        return str(given)
    # Asset-triggered runs, and manual ones with no date, have no interval.
    return (context.get("data_interval_end") or context["dag_run"].run_after).isoformat()


def _run(words: list[str]) -> tuple[int, str]:
    """The exit code and the last line. The process ends with the task."""
    last: deque[str] = deque([""], maxlen=1)
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        # Airflow 3.2 signals only the task's own process, where Python tasks ignore it.
        handler = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            for line in process.stdout or ():
                _log.info("%s", line.rstrip())
                last.append(line.strip())
        except BaseException:
            process.kill()
            raise
        finally:
            signal.signal(signal.SIGTERM, handler)
    return process.returncode, last[0]


def _check(code: int, message: str) -> bool:
    if code in (_BAD_JOB, _REFUSED):
        raise AirflowFailException(message)  # The same files would fail the same way, so no retry.
    if code:
        raise RuntimeError(f"sojourn ended with code {code}: {message}")
    return True
