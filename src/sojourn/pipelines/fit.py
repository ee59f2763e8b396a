"""The second stage: from statistics to a model."""

import time

from sojourn import inference
from sojourn.core import progress
from sojourn.core.errors import ConfigError
from sojourn.models import Model
from sojourn.pipelines import ledger
from sojourn.storage import files
from sojourn.storage.model_file import read_model, write_model
from sojourn.storage.runs import Run


def fit(run: Run, saved: str | None = None) -> Run:
    """With `saved`, the path of a model.json, that model stands in for the fit."""
    began, job, summary = time.perf_counter(), run.job, run.summary
    if saved:
        model = read_fitting_model(saved, run)
        notes = [f"Scored with the saved model {saved}."]
    else:
        progress.begin("Fitting")
        model = inference.fit(
            summary.loaders(), summary.graph, job.options, threads=job.engine.threads
        )
        notes = list(model.notes)
    write_model(files.join(run.work, "model.json"), model, job)
    return ledger.save(ledger.record(ledger.rewind(run, "fit"), "fit", began, notes))


def read_fitting_model(saved: str, run: Run) -> Model:
    """A saved model, if it fits the run's time and states."""
    model = read_model(saved, run.job)
    if model.graph.states != run.manifest.states:
        raise ConfigError(
            f"{saved} has the states {list(model.graph.states)}, but the log gives "
            f"{list(run.manifest.states)}. Set [states].order to the model's, or fit again."
        )
    return model
