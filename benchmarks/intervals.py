"""How often the 80% interval of the total holds, on the tasks of accuracy.py and on other dates."""

import numpy as np

import sojourn
from sojourn.core.config import load_job

from measure import EXAMPLES, print_header, print_row

TASKS = [
    ("cdnow", "month", 6, ["1997-10-01", "1998-01-01"]),
    ("cdnow", "week", 13, ["1997-09-29", "1997-12-29", "1998-03-30"]),
    ("online_retail", "week", 13, ["2011-06-06", "2011-09-05"]),
    ("donations", "year", 5, ["2002-01-01"]),
    ("rails_commits", "month", 12, ["2015-01-01", "2019-01-01", "2023-01-01"]),
]
OTHERS = [
    ("cdnow", "day", 28, 6),
    ("online_retail", "week", 4, 6),
    ("online_retail", "month", 2, 3),
    ("donations", "year", 2, 3),
    ("rails_commits", "month", 6, 12),
    ("rails_commits", "quarter", 4, 8),
    ("mvad", "month", 12, 3),
    ("saas_invoices", "month", 12, 4),
]


def main():
    for tasks in TASKS, OTHERS:
        print_header("Log", "Period", "Horizon", "Totals", "Covered", "Error", "Best baseline's")
        covered = []
        for name, period, horizon, cutoffs in tasks:
            job = load_job(EXAMPLES / f"{name}.toml").model_dump(exclude_unset=True)
            job |= {"model": {"period": period}, "forecast": {"horizon": horizon}, "output": {}}
            result = sojourn.backtest(job, cutoffs=cutoffs)
            ours, *rivals = result.scores.to_pylist()
            totals = len(result.totals["as_of"].unique()) * horizon
            best = min(it["total_error"] for it in rivals)
            covered.append((ours["coverage"], totals))
            figures = f"{ours['coverage']:.0%}", f"{ours['total_error']:.3f}", f"{best:.3f}"
            print_row(name, period, horizon, totals, *figures)
        shares, weights = np.transpose(covered)
        print_row(
            "All", "", "", int(weights.sum()), f"{np.average(shares, None, weights):.0%}", "", ""
        )


if __name__ == "__main__":
    main()
