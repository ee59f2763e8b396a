"""The last stage: the gates, and then the one write that readers notice."""

import math
import time

import pyarrow.compute as pc

from sojourn.core.errors import GateError
from sojourn.core.time import Clock
from sojourn.pipelines import ledger
from sojourn.storage import files
from sojourn.storage.runs import Run, read_latest, write_latest


def publish(run: Run) -> Run:
    began, notes = time.perf_counter(), []
    _check_gates(run)
    latest = read_latest(run.output)
    if latest and _is_ahead(latest, run):
        notes.append(
            f"latest.json still names the run as of {latest.manifest.as_of}, which is later."
        )
    else:
        write_latest(run)
    run = ledger.save(ledger.record(run, "publish", began, notes))
    ledger.remove_finished_work(run)
    return run


def _check_gates(run: Run) -> None:
    kept = f"Nothing was published; the forecast is in {run.folder}."
    if not files.read_json(files.join(run.folder, "model.json"))["converged"]:
        raise GateError(f'The fit did not converge. Try family = "markov". {kept}')
    total = pc.sum(run.table("totals")["existing"]).as_py() / len(run.job.horizons)
    if not math.isclose(total, run.manifest.users, rel_tol=1e-5):
        raise GateError(
            f"The forecast accounts for {total:,.2f} of {run.manifest.users:,} users. "
            f"That is a fault in sojourn; please report it. {kept}"
        )


def _is_ahead(latest: Run, run: Run) -> bool:
    """A backfill must not replace a later forecast. Runs on different axes cannot be compared."""
    mine, theirs = Clock.of(run.job), Clock.of(latest.job)
    if (mine.period, mine.unit) != (theirs.period, theirs.unit):
        return False
    return mine.instant(latest.manifest.as_of) > mine.instant(run.manifest.as_of)
