"""Reasons not to publish. Each gate says what it saw, and what to do if that is no fault."""

import math
from collections.abc import Iterator

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.config import Job
from sojourn.core.time import DAY, Clock
from sojourn.core.window import Window
from sojourn.history.catalog import read_catalogs, survey_log
from sojourn.storage import files
from sojourn.storage.runs import Run
from sojourn.storage.summary import RowCounts

# With fewer rows at stake than this, chance could explain what a gate sees.
_ENOUGH_ROWS = 20
_RECENT_PERIODS = 6
_OUTAGE = "If tracking was down, declare that in [input].outages"


def refusals(run: Run, latest: Run | None) -> Iterator[str]:
    yield from _broken(run)
    before = {"input": latest.manifest.rows, **latest.manifest.other_rows} if latest else {}
    for table, rows in {"input": run.manifest.rows, **run.manifest.other_rows}.items():
        yield from _rejects(run.job, table, rows, before.get(table))
    yield from feed_refusals(run)


def feed_refusals(run: Run) -> Iterator[str]:
    """Those that more data could lift. They need only the summary."""
    window, job = run.summary.window, run.job
    if job.input.follow_up == "as_of":
        days = survey_log(read_catalogs(run.work), job).days
        days = days[(days[:, 1] >= window.first) & (days[:, 1] < window.as_of)]
        if job.gates.stale and window.clock.timezone:
            yield from _stale(job, window, days)
        if job.gates.volume and window.clock.timezone and not job.input.end:
            yield from _collapse(job, window, days)


def _broken(run: Run) -> Iterator[str]:
    if not files.read_json(files.join(run.folder, "model.json"))["converged"]:
        yield 'The fit did not converge. Try family = "markov".'
    totals = run.table("totals")
    users = totals["existing"].to_numpy().reshape(len(run.job.horizons), -1).sum(axis=1)
    figures = np.array([totals[name].to_numpy() for name in ("expected", "low", "high")])
    if not np.allclose(users, run.manifest.users, rtol=1e-5) or not (figures >= 0).all():
        yield "The totals do not account for every user. That is our fault; please report it."


def _rejects(job: Job, table: str, rows: RowCounts, before: RowCounts | None) -> Iterator[str]:
    """Anonymous rows are usual, so they count only if they have grown or are nearly all."""

    def share(rows: RowCounts, anonymous: bool) -> float:
        return (
            sum(n for it, n in rows.rejected.items() if (it == "no user") == anonymous) / rows.read
        )

    usual = share(before, True) if before else 0.9
    faulty = share(rows, False) + max(share(rows, True) - usual, 0)
    if faulty > job.gates.rejects and faulty * rows.read >= _ENOUGH_ROWS:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in rows.rejected.items())
        yield (
            f"Too many of the {rows.read:,} rows of [{table}] were rejected: {reasons}. "
            "See the table `rejects`, or raise [gates].rejects."
        )


def _stale(job: Job, window: Window, days: Floats) -> Iterator[str]:
    """A silence at the end, much longer than any in the year before it."""
    last = min(days[-1, 2], window.as_of)
    recent = days[days[:, 1] > last - 366 * DAY] if len(days) > 366 else days
    longest = (recent[1:, 1] - recent[:-1, 2]).max(initial=0)
    outages = window.outages(job)
    silence = window.as_of - last - np.diff(outages.clip(last, window.as_of)).sum()
    missing = silence * recent[:, 0].sum() / max(last - recent[0, 1], DAY)
    # A log dated by period, with only one period so far, has no gap to go by.
    period = 0 if window.clock.continuous else window.as_of - window.starts[-2]
    if silence > max(1.5 * longest, DAY, period * (len(days) < 2)) and missing >= _ENOUGH_ROWS:
        yield (
            f"The feed is stale: its last event before {window.clock.text(window.as_of)} is from "
            f"{window.clock.text(last)}. {_OUTAGE}, or set [gates].stale = false."
        )


def _collapse(job: Job, window: Window, days: Floats) -> Iterator[str]:
    """The last period against those before it; a day against the same day of earlier weeks."""
    clock = Clock("day", window.clock.timezone) if window.clock.continuous else window.clock
    step = 7 if clock.period == "day" else 1
    periods = clock.period_of(window.as_of) - 1 - step * np.arange(_RECENT_PERIODS + 1)
    starts, ends = clock.starts(periods), clock.starts(periods + 1)
    outages = window.outages(job)
    watched = (outages[:, :1] >= ends) | (outages[:, 1:] <= starts)
    watched = watched.all(axis=0) & (ends > window.first)
    # A day of UTC may straddle two periods, so its rows are spread over its span.
    rows = np.cumsum(days[:, 0])
    edges = np.column_stack([days[:, 1], days[:, 2] + 1]).ravel()
    counted = np.column_stack([rows - days[:, 0], rows]).ravel()
    volume = np.interp(ends, edges, counted) - np.interp(starts, edges, counted)
    if watched[0] and watched[1:].sum() >= 3:
        # A business that is running down is no collapse, so the period before counts too.
        earlier = volume[1:][watched[1:]]
        usual = min(float(np.median(earlier)), earlier[0] or math.inf)
        if usual >= _ENOUGH_ROWS and volume[0] < job.gates.volume * usual:
            yield (
                f"Volume collapsed: the period from {clock.text(starts[0])} has {volume[0]:,.0f} "
                f"rows, against {usual:,.0f} before. {_OUTAGE}, or lower [gates].volume."
            )
