"""The last stage: the gates, and then the one write that readers notice."""

import time

from sojourn.core.errors import GateError
from sojourn.core.time import Clock
from sojourn.pipelines import ledger
from sojourn.pipelines.gates import refusals
from sojourn.pipelines.grading import keep_for_grading
from sojourn.storage import files
from sojourn.storage.locking import check_lock
from sojourn.storage.postgres import write_tables
from sojourn.storage.runs import Run, read_latest, write_latest, write_manifest


def publish(run: Run) -> Run:
    began, notes = time.perf_counter(), []
    latest = read_latest(run.output)
    if reasons := list(refusals(run, latest)):
        raise GateError(
            f"{' '.join(reasons)} Nothing was published; the forecast is in {run.folder}."
        )
    if backfill := latest and _is_ahead(latest, run):
        notes.append(
            f"latest.json still names the run as of {latest.manifest.as_of}, which is later."
        )
    run = ledger.record(run, "publish", began, notes)
    check_lock(run.output)
    if not backfill and (database := run.job.output.database):
        write_tables(database, run.job.output.table_prefix, run.folder, run.tables)
        check_lock(run.output)
    write_manifest(files.join(run.folder, "manifest.json"), run.manifest)
    if not backfill:
        files.flush_folder(run.folder)
        write_latest(run)
    keep_for_grading(run, replace=not backfill)
    return ledger.save(run)


def _is_ahead(latest: Run, run: Run) -> bool:
    """A backfill must not replace a later forecast. Runs on different axes cannot be compared."""
    mine, theirs = Clock.of(run.job), Clock.of(latest.job)
    if (mine.period, mine.unit) != (theirs.period, theirs.unit):
        return False
    return mine.instant(latest.manifest.as_of) > mine.instant(run.manifest.as_of)
