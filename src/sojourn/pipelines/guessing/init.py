"""Looking at an export, and writing its job file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sojourn.core import progress
from sojourn.core.errors import ConfigError
from sojourn.core.job_file import load_job
from sojourn.core.sections import Input
from sojourn.pipelines.guessing.columns import Column
from sojourn.pipelines.guessing.draft import Draft, Guess
from sojourn.pipelines.guessing.roles import guess_roles
from sojourn.pipelines.guessing.timing import guess_timing
from sojourn.sources import plan_input
from sojourn.sources.sampling import glance

_OUTPUT = "out"
_READING = {"encoding", "sheet", "time_format", "timezone"}


def init(events: str, job: Path, given: Mapping[str, Any], replace: bool) -> Draft:
    """`given` holds the keys of `[input]`, and the period, that need no guess."""
    if job.exists() and not replace:
        raise ConfigError(f"{job} exists. Choose another --output, or replace it with --force.")
    progress.begin("Looking at the data")
    keys, folder = dict(given), job.absolute().parent
    period, output = keys.pop("period", None), str(folder / _OUTPUT)
    reading = {"user": "user", "time": "time"} | {it: keys[it] for it in _READING & keys.keys()}
    guesses = _guess_roles(_input(events, reading, None), output, keys)

    source = _input(events, {it.key: it.value for it in guesses if it.used}, period)
    if source.surviving:
        source = source.model_copy(update={"user": source.time, "state": None})
    guesses += guess_timing(source, plan_input(source, output=output), period, "user" in keys)
    draft = Draft(str(job), (Guess("path", _from(folder, events), ""), *guesses), _OUTPUT)
    folder.mkdir(parents=True, exist_ok=True)
    job.write_text(draft.text, "utf-8")
    return draft


def _guess_roles(source: Input, output: str, given: Mapping[str, Any]) -> list[Guess]:
    """A workbook's longest sheet may be a list of products."""
    refusals = []
    for table in glance(source, output):
        try:
            return guess_roles([Column(name, it, source) for name, it in table.items()], given)
        except ConfigError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _input(events: str, keys: Mapping[str, Any], period: str | float | None) -> Input:
    """Checked as part of a job, so that a wrong option is worded as any other key is."""
    numeric = keys.get("time_format") == "number" or "surviving" in keys
    job = {
        "input": {"path": events, **keys},
        "model": {"period": period or (1 if numeric else "month")},
        "forecast": {"horizon": 1},
    }
    return load_job(job).input


def _from(folder: Path, events: str) -> str:
    """A relative path in a job starts at its file."""
    if "://" in events or Path(events).expanduser().is_absolute():
        return events
    # Through a symbolic link, ".." would lead elsewhere.
    relative = Path(os.path.relpath(Path.cwd() / events, folder.resolve())).as_posix()
    return f"./{relative}" if relative.startswith("~") else relative
