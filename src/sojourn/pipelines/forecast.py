"""The third stage: from a model to a complete run folder, which readers do not yet see."""

import time

from sojourn.core import progress
from sojourn.pipelines import ledger
from sojourn.pipelines.grading import write_grades
from sojourn.report.page import render_report
from sojourn.runs import Run
from sojourn.storage import files
from sojourn.storage.manifest import new_folder, write_manifest
from sojourn.storage.model_file import write_model
from sojourn.transforms.engine import run_pipeline
from sojourn.transforms.forecast import Forecast


def forecast(run: Run) -> Run:
    """Write the tables, the model, the report and the manifest of a fitted run to a new folder."""
    began = time.perf_counter()
    run = ledger.rewind(run, "forecast")
    job, model, summary = run.job, run.model, run.summary
    name = new_folder("runs")
    folder = files.join(run.output, name)
    with ledger.removed_on_failure(folder):
        progress.begin("Forecasting", summary.users)
        run_pipeline(
            [summary], lambda shards: Forecast(job, model, folder, shards=shards), job.engine
        )
        for table in run.tables:
            files.copy_folder(files.join(run.work, "tables", table), files.join(folder, table))
        write_model(files.join(folder, "model.json"), model, summary.window.clock)
        run = ledger.record(run.with_manifest(run=name), "forecast", began, [])
        write_grades(run)
        files.write_text(files.join(folder, "report.html"), render_report(run))
        write_manifest(files.join(folder, "manifest.json"), run.manifest)
    return ledger.save(run)
