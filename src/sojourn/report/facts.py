"""A run's headline figures, as text."""

import numpy as np

from sojourn.storage.runs import Run
from sojourn.storage.summary import RowCounts


def row_counts(rows: RowCounts) -> list[str]:
    counts = {
        "ignored": rows.ignored,
        "from as_of on": rows.after_as_of,
        **{f"rejected ({reason})": count for reason, count in rows.rejected.items()},
    }
    others = [f"{count:,} {fate}" for fate, count in counts.items() if count]
    return [f"{rows.read:,} read", f"{rows.used:,} used", *others]


def headline(run: Run, most: int) -> list[list[str]]:
    """Expected users: a header, then a row per state. Up to `most` horizons are evenly picked."""
    states, totals = run.manifest.states, run.table("totals")
    expected = totals["expected"].to_numpy().reshape(-1, len(states))
    picked = np.unique(np.linspace(0, len(expected) - 1, most).round().astype(int))
    header = ["Expected users", "now"]
    for row in totals.take(picked * len(states)).to_pylist():
        dated = row["period_start"] and not run.job.input.numeric and not run.job.model.continuous
        header.append(str(row["period_start"]) if dated else f"+{row['horizon']:g}")
    table = np.column_stack([run.summary.users_by_state, expected[picked].T])
    return [
        header,
        *([state, *(f"{n:,.0f}" for n in row)] for state, row in zip(states, table, strict=True)),
    ]
