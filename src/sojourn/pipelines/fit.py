"""The second stage: from statistics to a model."""

import math
import time
from dataclasses import replace

import numpy as np

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.sections import SEQUENTIAL
from sojourn.evaluation.choosing import SAMPLE, fit_job, possible_moves
from sojourn.inference.passes import on_cluster
from sojourn.models.fitted import Fitted
from sojourn.models.mixture.model import MixtureModel
from sojourn.models.training import Training
from sojourn.pipelines import ledger
from sojourn.sessions.snapshot import Snapshot
from sojourn.storage import files
from sojourn.storage.model_file import read_model, write_model
from sojourn.storage.runs import Run, read_latest


def fit(run: Run, saved: str | None = None) -> Run:
    """With `saved`, the path of a model.json, that model stands in for the fit."""
    began = time.perf_counter()
    if saved:
        fitted, notes = read_fitting_model(saved, run), [f"Scored with the saved model {saved}."]
    elif recent := _recent_model(run):
        fitted, notes = recent, [f"Kept the model fitted as of {recent.as_of}, by refit_every."]
    else:
        with on_cluster(run.job.engine.scheduler):
            fitted = replace(_fit(run), as_of=run.manifest.as_of)
        notes = [*fitted.notes, *fitted.model.notes, *_churn_note(run.job, fitted)]
    write_model(files.join(run.work, "model.json"), fitted, run.job)
    return ledger.save(ledger.record(ledger.rewind(run, "fit"), "fit", began, notes))


def _churn_note(job: Job, fitted: Fitted) -> list[str]:
    """Those who bring a survival table know the shifted beta-geometric by these two numbers."""
    if not job.input.surviving or not isinstance(fitted.model, MixtureModel):
        return []
    return [
        "The chance of leaving in a period varies between users as "
        f"Beta({it['alpha']:.3f}, {it['beta']:.3f})."
        for it in fitted.model.effects()
        if it.get("alpha") and it.get("beta")
    ]


def _recent_model(run: Run) -> Fitted | None:
    """The published one, if it is young enough, no later than this run, and for the same job."""
    job, window = run.job, run.summary.window
    latest = read_latest(run.output) if job.model.refit_every else None
    if not latest or latest.manifest.states != run.manifest.states:
        return None
    if not all(ledger.same_settings(stage, job, latest.job) for stage in ("summarize", "fit")):
        return None
    fitted, clock = latest.fitted, window.clock
    then = clock.instant(fitted.as_of)
    age = (
        (window.as_of - then) / clock.unit
        if clock.continuous
        else window.end - clock.period_of(then)
    )
    return fitted if 0 <= age < (job.model.refit_every or 0) else None


def _fit(run: Run) -> Fitted:
    job, summary, sample = run.job, run.summary, None
    graph, window = summary.graph, summary.window
    if job.is_network:
        return _fit_network(job, Snapshot.of(run.work, job, window))
    if job.is_calendar_forecast or job.model.family in SEQUENTIAL:
        sample = Snapshot.of(run.work, job, window).sample(*SAMPLE)
    possible, exposure = possible_moves(job, graph), np.array(summary.exposure)
    training = Training(summary.loaders(), sample, graph, possible, exposure, job.engine.threads)
    return fit_job(job, training, summary.retained(job), int(window.periods[:1].sum()))


def _fit_network(job: Job, snapshot: Snapshot) -> Fitted:
    from sojourn.models.ctbn.fit.learning import MAX_USERS, fit_network

    sample = snapshot.sample(MAX_USERS, math.inf)
    assert sample.observations
    users = sample.observations, sample.key
    return Fitted(fit_network(snapshot.spec.declared, *users, job.model, job.engine.threads))  # type: ignore[arg-type]


def read_fitting_model(saved: str, run: Run) -> Fitted:
    """A saved model, if it fits the run's time and states."""
    fitted = read_model(saved, run.job)
    if fitted.model.graph.states != run.manifest.states:
        raise ConfigError(
            f"{saved} has the states {list(fitted.model.graph.states)}, but the log gives "
            f"{list(run.manifest.states)}. Set [states].order to the model's, or fit again."
        )
    declared = Snapshot.of(run.work, run.job, run.summary.window).spec.declared
    network = getattr(fitted.model, "network", None)
    theirs = [(it.name, it.states) for it in network.variables] if network else []
    if theirs != [(it.name, it.states) for it in declared] * run.job.is_network:
        raise ConfigError(f"{saved} does not have the job's variables and states. Fit again.")
    return fitted
