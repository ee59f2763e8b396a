"""Whether to trust a run, in sentences."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from sojourn.storage.runs import Run

_MANY_REJECTS, _LARGE_ERROR, _FEW_USERS = 0.02, 0.25, 100


class Check(NamedTuple):
    level: Literal["good", "caution", "bad"]
    text: str


def checks(run: Run, converged: bool, backtest: list[dict[str, Any]]) -> Iterator[Check]:
    manifest = run.manifest
    if not converged:
        yield Check("bad", "The fit did not converge, so this forecast is not published.")
    yield from _backtest_checks(backtest)
    rejected = sum(manifest.rows.rejected.values()) / manifest.rows.read
    if rejected > _MANY_REJECTS:
        yield Check("caution", f"{rejected:.0%} of the rows were rejected. See Data quality.")
    else:
        yield Check("good", f"{1 - rejected:.1%} of the {manifest.rows.read:,} rows could be read.")
    if manifest.users < _FEW_USERS:
        yield Check("caution", f"It rests on only {manifest.users:,} users.")


def _backtest_checks(backtest: list[dict[str, Any]]) -> Iterator[Check]:
    if not backtest or None in (backtest[0]["total_error"], backtest[0]["log_loss"]):
        yield Check("caution", "This forecast has not been tried on earlier periods of the log.")
        return
    ours, *baselines = backtest
    error = ours["total_error"]
    level: Literal["good", "caution"] = "caution" if error > _LARGE_ERROR else "good"
    yield Check(level, f"Tried on earlier periods, its totals were off by {error:.1%} on average.")
    winners = [
        (min(rivals, key=lambda it: it[score]), what)
        for score, what in (("total_error", "totals"), ("log_loss", "single users"))
        if (rivals := [it for it in baselines if it[score] is not None and it[score] < ours[score]])
    ]
    for winner, what in winners:
        yield Check("caution", f"A baseline won on {what}: {winner['model']}. See Backtest.")
    if not winners:
        yield Check("good", "No baseline did better.")
