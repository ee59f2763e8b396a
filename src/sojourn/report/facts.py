"""A run's headline figures as text, which the report and the command both show."""

import numpy as np

from sojourn.runs import Run
from sojourn.storage.summary import RowCounts


def row_counts(rows: RowCounts) -> list[str]:
    """Phrases such as "1,200 read" that say what became of a table's rows."""
    unused = {
        "ignored": rows.ignored,
        "from as_of on": rows.after_as_of,
        **{f"rejected ({reason})": count for reason, count in rows.rejected.items()},
    }
    phrases = [f"{count:,} {fate}" for fate, count in unused.items() if count]
    return [f"{rows.read:,} read", f"{rows.used:,} used", *phrases]


def headline(run: Run, most: int) -> list[list[str]]:
    """The cells of a table of expected users: a header, and then a row for each state.

    Its columns are the present and up to `most` horizons, which are evenly picked.
    """
    states, totals = run.manifest.states, run.table("totals")
    expected = totals["expected"].to_numpy().reshape(-1, len(states))
    picked = np.unique(np.linspace(0, len(expected) - 1, most).round().astype(int))
    has_calendar_periods = not run.job.input.numeric and not run.job.model.continuous
    header = ["Expected users", "now"]
    for row in totals.take(picked * len(states)).to_pylist():
        if has_calendar_periods and row["period_start"]:
            header.append(str(row["period_start"]))
        else:
            header.append(f"+{row['horizon']:g}")
    users_by_state = np.column_stack([run.summary.users_by_state, expected[picked].T])
    rows = [
        [state, *(f"{count:,.0f}" for count in users)]
        for state, users in zip(states, users_by_state, strict=True)
    ]
    return [header, *rows]
