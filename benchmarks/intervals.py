"""How often the 80% interval of the total holds, on the tasks of accuracy.py and on other dates."""

import numpy as np

import sojourn

from measure import print_header, print_row
from tasks import ACTIVITY, example_job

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
    for tasks in ACTIVITY, OTHERS:
        print_header("Log", "Period", "Horizon", "Totals", "Covered", "Error", "Best baseline's")
        covered = []
        for name, period, horizon, cutoffs in tasks:
            result = sojourn.backtest(example_job(name, period, horizon), cutoffs=cutoffs)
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
