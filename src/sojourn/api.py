"""The verbs. A job is the path of a job file, or a dict with the same keys.

Each verb imports its stage when it is called, so that `import sojourn` stays instant.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from os import PathLike, fspath
from typing import TYPE_CHECKING

from sojourn.core.errors import ConfigError, GateError

if TYPE_CHECKING:
    import pyarrow as pa

    from sojourn.core.config import Job
    from sojourn.core.job_file import JobLike
    from sojourn.core.time import When
    from sojourn.pipelines.backtest import Backtest
    from sojourn.pipelines.check import Check
    from sojourn.pipelines.guessing import Draft
    from sojourn.storage.runs import Run

    Location = str | PathLike[str]


def init(
    events: Location, job: Location = "job.toml", *, force: bool = False, **given: object
) -> Draft:
    """Look at an export, and write a job file for it.

    `given` sets what needs no guess: `period`, or keys of `[input]` such as `user` and `encoding`.
    """
    from pathlib import Path

    from sojourn.pipelines.guessing import init

    known = {key: value for key, value in given.items() if value is not None}
    return init(fspath(events), Path(job), known, force)


def check(
    job: JobLike,
    events: object = None,
    *,
    users: object = None,
    as_of: When | None = None,
    user: str | int | None = None,
) -> Check:
    """Count what the job reads, or tell one user's story. The job's output is left as it is."""
    from sojourn.core.job_file import load_job
    from sojourn.pipelines.check import check

    chosen = None if user is None else str(user)
    return check(load_job(job), _in_memory(events, users), as_of, chosen)


def run(
    job: JobLike,
    events: object = None,
    *,
    users: object = None,
    as_of: When | None = None,
    model: Location | None = None,
) -> Run:
    """Summarize, fit, forecast and publish."""
    with _holding(job) as job:
        summarized = summarize(job, events, users=users, as_of=as_of)
        return publish(forecast(fit(summarized, model=model)))


def summarize(
    job: JobLike,
    events: object = None,
    *,
    users: object = None,
    as_of: When | None = None,
    fresh: bool = False,
) -> Run:
    """Turn the log into each user's history and statistics.

    `events` is a pandas, Polars or Arrow table that stands in for `[input].path`, and `users` for
    `[users].path`. A job with no `[output]` works in a temporary folder that lasts as long as the
    result. With `fresh`, a feed that is stale or has collapsed raises GateError already here.
    """
    from sojourn.pipelines.summarize import summarize

    with _holding(job) as job:
        summarized = summarize(job, _in_memory(events, users), as_of)
        return _check_feed(summarized) if fresh else summarized


def _check_feed(run: Run) -> Run:
    from sojourn.pipelines.gates import feed_refusals

    if reasons := list(feed_refusals(run)):
        raise GateError(" ".join(reasons))
    return run


def fit(job: JobLike | Run, *, as_of: When | None = None, model: Location | None = None) -> Run:
    """Fit the model to a summarized job, or adopt the saved model.json that `model` names."""
    with _resumed(job, as_of) as summarized:
        from sojourn.pipelines.fit import fit

        return fit(summarized, None if model is None else fspath(model))


def forecast(job: JobLike | Run, *, as_of: When | None = None) -> Run:
    """Write the tables and the report of a fitted job."""
    with _resumed(job, as_of) as fitted:
        from sojourn.pipelines.forecast import forecast

        return forecast(fitted)


def publish(job: JobLike | Run, *, as_of: When | None = None) -> Run:
    """Check the gates, and point `latest.json` at the job's forecast."""
    from sojourn.pipelines.publish import publish

    with _resumed(job, as_of) as forecasted:
        return publish(forecasted)


def evaluate(
    job: JobLike,
    events: object = None,
    *,
    users: object = None,
    as_of: When | None = None,
    folds: int = 10,
    model: Location | None = None,
) -> pa.Table:
    """Cross-validate the job's model by user, beside simpler ones. Nothing is published.

    With `model`, that saved model is scored on all the users instead.
    """
    from sojourn.core.job_file import load_job
    from sojourn.pipelines.evaluate import evaluate

    saved = None if model is None else fspath(model)
    return evaluate(load_job(job), _in_memory(events, users), as_of, folds, saved)


def backtest(
    job: JobLike,
    events: object = None,
    *,
    users: object = None,
    as_of: When | None = None,
    cutoffs: int | Sequence[When] | None = None,
    forecast: Location | None = None,
) -> Backtest:
    """Snapshot the job at earlier dates, beside baselines and the forecast in a file of yours.

    `cutoffs` gives the dates, or how many to pick: by default those of your forecast, or else four.
    """
    from sojourn.core.job_file import load_job
    from sojourn.pipelines.backtest import backtest

    own = None if forecast is None else fspath(forecast)
    return backtest(load_job(job), _in_memory(events, users), as_of, cutoffs, own)


def read(output: Location, table: str) -> pa.Table:
    """A table of the latest run that was published to `output`."""
    from sojourn.storage.runs import read_latest

    if latest := read_latest(fspath(output)):
        return latest.table(table)
    raise ConfigError(f"Nothing is published in {output}. Give a job's [output].path, after a run.")


def simulate(
    users: int = 20_000, days: int = 731, seed: int = 0, network: bool = False
) -> pa.Table:
    """The raw log of a made-up music service: plays, subscribes and cancels.

    With `network`, it is that of a subscription with three variables that drive each other.
    """
    import pyarrow as pa

    if network:
        from sojourn.simulation.subscriptions import simulate_subscriptions

        return pa.table(simulate_subscriptions(users, days, seed))
    from sojourn.simulation.music_service import simulate_log

    return pa.table(simulate_log(users, days, seed))


def _in_memory(events: object, users: object) -> dict[str, object]:
    return {name: it for name, it in (("input", events), ("users", users)) if it is not None}


@contextmanager
def _holding(job: JobLike) -> Iterator[Job]:
    """The checked job, while no other run writes to its output."""
    from sojourn.core.job_file import load_job
    from sojourn.storage.locking import locked

    checked = load_job(job)
    with locked(checked.output.path) if checked.output.path else nullcontext():
        yield checked


@contextmanager
def _resumed(job: JobLike | Run, as_of: When | None) -> Iterator[Run]:
    from sojourn.pipelines.ledger import resume
    from sojourn.storage.runs import Run

    if isinstance(job, Run) and as_of is not None:
        raise ConfigError("A run keeps the as_of that it was summarized with. Pass as_of there.")
    with _holding(job.job if isinstance(job, Run) else job) as checked:
        yield job if isinstance(job, Run) else resume(checked, as_of)
