"""The first stage: from the input to histories and statistics."""

import tempfile
import time

from sojourn.core import progress
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.time import Clock, When
from sojourn.core.version import VERSION
from sojourn.pipelines import ledger
from sojourn.storage import files
from sojourn.storage.inputs import Plan, plan_input
from sojourn.storage.memory import store_events
from sojourn.storage.runs import Manifest, Run, Source, new_folder, read_latest
from sojourn.storage.summary import Summary, read_summary


def summarize(job: Job, events: object = None, as_of: When | None = None) -> Run:
    began = time.perf_counter()
    if events is None and not job.input.path:
        raise ConfigError("[input].path is missing. Add it, or from Python pass a table of events.")
    instant = None if as_of is None else Clock.of(job).instant(as_of)
    scratch = None if job.output.path else tempfile.TemporaryDirectory(prefix="sojourn-")
    output, work = scratch.name if scratch else str(job.output.path), new_folder("work")
    folder = files.join(output, work)
    with ledger.removed_on_failure(folder):
        source = job.input
        if events is not None:
            source = store_events(events, source, files.join(folder, "spill", "events.arrow"))
        plan = plan_input(source, job.model.features, output)
        summary = _run_beam(job, plan, folder, instant)
        files.remove_folder(files.join(folder, "spill"))
        manifest = Manifest(
            sojourn=VERSION,
            job=job,
            requested_as_of=None if as_of is None else str(as_of),
            as_of=summary.window.clock.text(summary.window.as_of),
            sources=[Source(**vars(file)) for file in plan.files if events is None],
            rows=summary.rows,
            users=summary.users,
            states=summary.states,
            work=work,
        )
        run = Run(output, manifest, scratch)
        notes = _input_notes(plan, summary) + _time_notes(run, summary, instant)
    return ledger.save(ledger.record(run, "summarize", began, notes))


def _run_beam(job: Job, plan: Plan, folder: str, as_of: float | None) -> Summary:
    if not plan.splits:
        raise DataError("The input has no rows. Check [input].path.")
    progress.begin("Reading", sum(split.size for split in plan.splits))
    # Imported late, so that a mistake in the job is reported before Beam has loaded.
    from sojourn.transforms import Summarize
    from sojourn.transforms.engine import run_pipeline

    when = None if as_of is None else Clock.of(job).text(as_of)
    run_pipeline(plan.splits, Summarize(job, folder, as_of=when, rows=plan.estimated_rows))
    return read_summary(folder)


def _input_notes(plan: Plan, summary: Summary) -> list[str]:
    notes = [f"Skipped {copy}: it is a copy of {file}." for copy, file in plan.duplicates.items()]
    notes += [f"Skipped {file}: it is {why}." for file, why in plan.skipped.items()]
    if ties := summary.rows.ties:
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
