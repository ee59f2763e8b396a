"""The third stage: from a model to a complete run folder, which readers do not yet see."""

import time
from functools import partial
from typing import Any

from sojourn.core import progress
from sojourn.core.config import Job
from sojourn.pipelines import ledger
from sojourn.pipelines.grading import write_grades
from sojourn.report.page import render_report
from sojourn.storage import files
from sojourn.storage.model_file import write_model
from sojourn.storage.runs import Run, new_folder, write_manifest
from sojourn.transforms.engine import run_pipeline
from sojourn.transforms.forecast import Forecast


def forecast(run: Run) -> Run:
    began = time.perf_counter()
    run = ledger.rewind(run, "forecast")
    fitted, summary, name = run.fitted, run.summary, new_folder("runs")
    folder = files.join(run.output, name)
    with ledger.removed_on_failure(folder):
        progress.begin("Forecasting", summary.users)
        stage = partial(
            Forecast, run.job, _scorer(fitted.model, run.job), folder, shocks=fitted.shocks
        )
        run_pipeline([summary], lambda shards: stage(shards=shards), run.job.engine)
        for table in run.tables:
            files.copy_folder(files.join(run.work, "tables", table), files.join(folder, table))
        write_model(files.join(folder, "model.json"), fitted, run.job)
        run = ledger.record(run.with_manifest(run=name), "forecast", began, [])
        write_grades(run)
        files.write_text(files.join(folder, "report.html"), render_report(run))
        write_manifest(files.join(folder, "manifest.json"), run.manifest)
    return ledger.save(run)


def _scorer(model: Any, job: Job) -> Any:
    """A network needs to know the job's questions before it samples."""
    if not job.is_network:
        return model
    from sojourn.models.ctbn.forecast.belief import NetworkScorer

    return NetworkScorer.of(model, job)
