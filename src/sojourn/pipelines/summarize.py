"""The first stage: from the input to histories and statistics."""

import tempfile
import time
from collections.abc import Iterable, Mapping

from sojourn.core import progress
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.time import Clock, When
from sojourn.core.version import VERSION
from sojourn.pipelines import ledger
from sojourn.storage import files
from sojourn.storage.inputs import Plan, Split, plan_input
from sojourn.storage.memory import store_events
from sojourn.storage.runs import Manifest, Run, Source, new_folder, read_latest
from sojourn.storage.summary import Summary, read_summary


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
    scratch = tempfile.TemporaryDirectory(prefix="sojourn-") if apart else None
    output, work = scratch.name if scratch else str(job.output.path), new_folder("work")
    folder = files.join(output, work)
    with ledger.removed_on_failure(folder):
        plans = {}
        for name, (table, features) in job.tables.items():
            # A variable with no path of its own reads the log, wherever that is.
            source = "input" if name != "users" and table.path == job.input.path else name
            if source in in_memory:
                location = files.join(folder, "spill", f"{source}.arrow")
                if source == name:
                    store_events(in_memory[name], table, location)
                table = table.model_copy(update={"path": location})
            plans[name] = plan_input(table, features, job.output.path)
        summary = _run_beam(
            job, [it for plan in plans.values() for it in plan.splits], folder, instant
        )
        files.remove_folder(files.join(folder, "spill"))
        manifest = Manifest(
            sojourn=VERSION,
            job=job,
            requested_as_of=None if as_of is None else str(as_of),
            as_of=summary.window.clock.text(summary.window.as_of),
            sources=[
                Source(**vars(file))
                for plan in plans.values()
                for file in plan.files
                if not in_memory
            ],
            rows=summary.rows["input"],
            other_rows={name: rows for name, rows in summary.rows.items() if name != "input"},
            users=summary.users,
            states=summary.states,
            work=work,
        )
        run = Run(output, manifest, scratch)
        notes = _input_notes(plans.values(), summary) + _time_notes(run, summary, instant)
    return ledger.save(ledger.record(run, "summarize", began, notes))


def _run_beam(job: Job, splits: list[Split], folder: str, as_of: float | None) -> Summary:
    if not splits:
        raise DataError("The input has no rows. Check [input].path.")
    progress.begin("Reading", sum(split.size for split in splits))
    # Imported late, so that a mistake in the job is reported before Beam has loaded.
    from sojourn.transforms import Summarize
    from sojourn.transforms.engine import run_pipeline

    when = None if as_of is None else Clock.of(job).text(as_of)
    rows = sum(split.estimated_rows for split in splits)
    run_pipeline(splits, Summarize(job, folder, as_of=when, rows=rows))
    return read_summary(folder)


def _input_notes(plans: Iterable[Plan], summary: Summary) -> list[str]:
    notes = []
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
    if manifest.sources and seen == (manifest.sources, manifest.as_of):
        notes.append("Nothing is new in the input since the published run.")
    return notes
