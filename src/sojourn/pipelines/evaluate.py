"""Held-out likelihood of a job's model, beside simpler ones."""

from collections.abc import Mapping

import pyarrow as pa

from sojourn.core import progress
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.sections import SEQUENTIAL, ModelOptions
from sojourn.core.time import When
from sojourn.evaluation.held_out import cross_validate, held_out
from sojourn.pipelines.fit import read_fitting_model
from sojourn.pipelines.summarize import summarize


def evaluate(
    job: Job, in_memory: Mapping[str, object], as_of: When | None, folds: int, saved: str | None
) -> pa.Table:
    if job.is_network:
        raise ConfigError("`evaluate` scores one variable that is always seen. Remove [variables].")
    run = summarize(job, in_memory, as_of, apart=True)
    summary, threads, scores = run.summary, job.engine.threads, {}
    model = read_fitting_model(saved, run).model if saved else None
    if (family := model.family if model else job.model.family) in SEQUENTIAL:
        raise ConfigError(f"The {family} family's likelihood is not the paper's. Use `backtest`.")
    if model:
        scores[str(saved)] = held_out(model, summary.loaders(), threads)
    elif not 2 <= folds <= summary.users:
        raise ConfigError(
            f"folds is {folds}. Give from 2 to the number of users, {summary.users:,}."
        )
    else:
        simple = [ModelOptions(period=job.model.period, family=it) for it in ("markov", "mixture")]
        for name, options in {_describe(it): it for it in [*simple, job.options]}.items():
            progress.begin(f"Cross-validating {name}")
            scores[name] = cross_validate(
                summary.loaders(), summary.graph, options, folds, threads=threads
            )
    return pa.table(
        {
            "model": list(scores),
            "negative_log_likelihood": [score.mean for score in scores.values()],
            "standard_error": [score.standard_error for score in scores.values()],
            "users": [score.users for score in scores.values()],
            "impossible": [score.impossible for score in scores.values()],
        }
    )


def _describe(options: ModelOptions) -> str:
    parts: list[str] = ["mixture" if options.family == "auto" else options.family]
    parts += [f"{options.segments} segments"] * (options.segments != 1)
    return ", ".join(parts + ["features"] * bool(options.features))
