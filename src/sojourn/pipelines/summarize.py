"""The first stage: from the input to histories and statistics."""

import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from functools import partial

from sojourn.core import progress
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.sections import Engine, Table
from sojourn.core.time import Clock, When
from sojourn.core.version import VERSION
from sojourn.history.catalog import Catalog, bucket_count, events_in, read_catalogs
from sojourn.history.changes import plan_changes
from sojourn.pipelines import ledger
from sojourn.pipelines.tidying import runs_in_progress, tidy
from sojourn.sources import Plan, Split
from sojourn.sources.memory import store_events
from sojourn.sources.survival import cohort_log
from sojourn.storage import files
from sojourn.storage.postgres import store_query
from sojourn.storage.runs import Manifest, Run, SourceStamp, new_folder, read_latest
from sojourn.storage.summary import Summary, read_summary

_LIBRARIES = "apache_beam", "numba", "numpy", "pyarrow"


def summarize(
    job: Job, in_memory: Mapping[str, object], as_of: When | None, apart: bool = False
) -> Run:
    """`in_memory` holds tables that stand in for the paths of the job's sections.

    With `apart`, the work is done in a temporary folder, and the job's output is left alone.
    """
    began = time.perf_counter()
    if unused := in_memory.keys() - job.tables.keys():
        raise ConfigError(f"A table was passed, but the job has no [{unused.pop()}]. Add it.")
    instant = None if as_of is None else Clock.of(job).instant(as_of)
    apart = apart or not job.output.path
    if apart:  # Workers cannot reach a temporary folder.
        job = job.model_copy(
            update={"engine": Engine(threads=job.engine.threads, buckets=job.engine.buckets)}
        )
    scratch = tempfile.TemporaryDirectory(prefix="sojourn-") if apart else None
    output, work = scratch.name if scratch else str(job.output.path), new_folder("work")
    folder = files.join(output, work)
    tidy(output, job.output.keep)  # A run that was killed may have left the disk full.
    with ledger.removed_on_failure(folder):
        tables = _tables(job, in_memory, folder)
        earlier = list(runs_in_progress(output).values())[-1:]
        plans, catalogs = _plan(job, tables, read_catalogs(earlier[0].work) if earlier else {})
        splits = [split for plan in plans for split in plan.splits]
        summary = _run_beam(job, splits, catalogs, folder, instant)
        files.remove_folder(files.join(folder, "spill"))
        manifest = Manifest(
            sojourn=VERSION,
            libraries={it: sys.modules[it].__version__ for it in _LIBRARIES},
            job=job,
            requested_as_of=None if as_of is None else str(as_of),
            as_of=summary.window.clock.text(summary.window.as_of),
            sources=[
                SourceStamp(path=it.path, size=it.size, modified_ns=it.modified_ns)
                for catalog in catalogs.values()
                for it in catalog.sources
                if not it.path.startswith(files.join(folder, "spill").partition("?")[0])
            ],
            files_read=len({split.file for split in splits}),
            rows=summary.rows["input"],
            other_rows={name: rows for name, rows in summary.rows.items() if name != "input"},
            users=summary.users,
            states=summary.states,
            work=work,
        )
        run = Run(output, manifest, scratch)
        notes = _input_notes(job, plans, summary) + _time_notes(run, summary, instant)
    return ledger.save(ledger.record(run, "summarize", began, notes))


def _tables(job: Job, in_memory: Mapping[str, object], folder: str) -> dict[str, Table]:
    """Each with the path to read it from."""
    tables = {}
    for name, (table, _) in job.tables.items():
        # A variable with no path of its own reads the log, wherever that is.
        source = "input" if name != "users" and table.path == job.input.path else name
        location = files.join(folder, "spill", f"{source}.arrow")
        if source in in_memory or table.query:
            if name in in_memory:
                store_events(in_memory[name], table, location)
            elif source == name:
                store_query(str(table.database), str(table.query), location)
            table = table.model_copy(update={"path": location})
        if name == "input" and job.input.surviving:
            cohort = cohort_log(job, table.path)
            table = store_events(cohort, table, files.join(folder, "spill", "cohort.arrow"))
            table = table.model_copy(update={"where": {}})
        tables[name] = table
    return tables


def _plan(
    job: Job, tables: Mapping[str, Table], before: Mapping[str, Catalog]
) -> tuple[list[Plan], dict[str, Catalog]]:
    """What to read, and the catalogs to add it to. A log that outgrew its buckets is rebuilt."""
    plans, catalogs = [], {}
    for name, table in tables.items():
        plan, catalogs[name] = plan_changes(
            table, job.tables[name][1], job.output.path, before.get(name)
        )
        plans.append(plan)
    rows = sum(plan.estimated_rows for plan in plans)
    rows += sum(events_in(source) for it in catalogs.values() for source in it.sources)
    buckets, stored = (
        job.engine.buckets or bucket_count(rows),
        max(it.buckets for it in catalogs.values()),
    )
    if stored and stored != buckets and (job.engine.buckets or buckets >= 4 * stored):
        return _plan(job, tables, {})
    return plans, {
        name: it.model_copy(update={"buckets": stored or buckets}) for name, it in catalogs.items()
    }


def _run_beam(
    job: Job, splits: list[Split], catalogs: Mapping[str, Catalog], folder: str, as_of: float | None
) -> Summary:
    progress.begin("Reading", sum(split.size for split in splits))
    # Imported late, so that a mistake in the job is reported before Beam has loaded.
    from sojourn.history.spill import Splits
    from sojourn.transforms.engine import run_pipeline
    from sojourn.transforms.summarize import Summarize

    when = None if as_of is None else Clock.of(job).text(as_of)
    stage = partial(Summarize, job, folder, as_of=when, catalogs=catalogs)
    run_pipeline([Splits(splits)], lambda shards: stage(shards=shards), job.engine)
    return read_summary(folder)


def _input_notes(job: Job, plans: Iterable[Plan], summary: Summary) -> list[str]:
    notes = []
    if job.input.surviving:
        notes.append(
            f"The table is read as a cohort of {summary.users:,} users with two rows each; "
            "[input].cohort_size changes that."
        )
    for plan in plans:
        notes += [f"Skipped {copy}: it is a copy of {of}." for copy, of in plan.duplicates.items()]
        notes += [f"Skipped {file}: it is {why}." for file, why in plan.skipped.items()]
    if ties := summary.rows["input"].ties:
        notes.append(
            f"{ties:,} rows gave a user a second state at one instant. The state that is last in "
            f"the order {', '.join(summary.states)} won; [states].order changes that."
        )
    return notes


def _time_notes(run: Run, summary: Summary, requested: float | None) -> list[str]:
    notes, window, manifest = [], summary.window, run.manifest
    if requested is not None and requested != window.as_of:
        asked = window.clock.text(requested)
        notes.append(f"as_of {asked} was floored to {manifest.as_of}, the start of its period.")
    if requested is None and window.last >= window.as_of:
        notes.append(f"The period from {manifest.as_of} is unfinished, so it is not counted.")
    latest = read_latest(run.output)
    seen = latest and (latest.manifest.sources, latest.manifest.as_of)
    if not manifest.files_read and seen == (manifest.sources, manifest.as_of):
        notes.append("Nothing is new in the input since the published run.")
    return notes
