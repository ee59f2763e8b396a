"""The forecast tables that sum over users."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats
from sojourn.forecasting.outlook import Outlook, Projector
from sojourn.forecasting.user_tables import period_starts
from sojourn.kernels.totals.tally import LOST, MEASURES, MONTHLY, NEW, WEEKLY
from sojourn.models.shocks import Shocks
from sojourn.sessions.cohorts import observed_shares
from sojourn.storage.summary import Summary


@dataclass(frozen=True, eq=False)
class BusinessTables:
    summary: Summary
    projector: Projector
    shocks: Shocks
    outlook: Outlook

    def all(self) -> dict[str, pa.Table]:
        tables = {"totals": self._totals(), "cohorts": self._cohorts()}
        if self.projector.periods:
            tables |= {"actuals": self._actuals(), "flows": self._flows()}
            if self.projector.job.model.period == "day":
                tables["active_users"] = self._active_users()
        if self.projector.value:
            tables["revenue"] = self._revenue()
        return tables

    @property
    def _expected(self) -> Floats:
        return (self.outlook.existing + self.outlook.new)[:, :-1]

    @property
    def _interval(self) -> tuple[Floats, Floats]:
        signups = (self.outlook.new + self.outlook.signup_error**2)[:, :-1]
        return self.shocks.interval(self._expected, self.outlook.variance + signups)

    @property
    def _retained(self) -> tuple[Floats, Floats]:
        """(periods + horizons,) twice: observed and then expected, or simulated."""
        tallied = self.outlook.tally[:, len(MEASURES) :] @ self.projector.retained
        exact = np.append(
            tallied[: self.projector.periods], self._expected @ self.projector.retained
        )
        return exact, tallied

    def _by_horizon(self, past: int, repeats: int, **columns: Any) -> pa.Table:
        """That many past periods, whose horizons run up to 0, and then those forecast."""
        job, window = self.projector.job, self.summary.window
        horizon = np.append(np.arange(1 - past, 1), job.horizons).repeat(repeats)
        start = period_starts(np.array([window.end], float), horizon, window.clock)
        if job.input.follow_up != "as_of":
            start = pa.nulls(len(horizon), start.type)
        rows = len(next(iter(columns.values())))
        return pa.table({"horizon": horizon[:rows], "period_start": start[:rows], **columns})

    def _totals(self) -> pa.Table:
        states, (low, high) = self.summary.states, self._interval
        return self._by_horizon(
            0,
            len(states),
            state=states * len(low),
            expected=self._expected.ravel(),
            low=low.ravel(),
            high=high.ravel(),
            existing=self.outlook.existing[:, :-1].ravel(),
            new=self.outlook.new[:, :-1].ravel(),
        )

    def _actuals(self) -> pa.Table:
        states, periods = self.summary.states, self.projector.periods
        users = self.outlook.tally[:periods, len(MEASURES) :].ravel().astype(np.int64)
        return self._by_horizon(periods, len(states), state=states * periods, users=users)

    def _flows(self) -> pa.Table:
        """Simulation gives the share lost; the rest follows from the exact totals."""
        tally, (retained, simulated) = self.outlook.tally[1:], self._retained
        opening, closing, new = retained[:-1], retained[1:], tally[:, NEW]
        lost = tally[:, LOST] * (opening / np.maximum(simulated[:-1], 1e-300))
        lost = np.clip(lost, np.maximum(opening + new - closing, 0), opening)
        returned = np.maximum(closing - opening - new + lost, 0)
        flows = {"opening": opening, "new": new, "returned": returned, "lost": lost}
        signups = self.outlook.signups[1:]
        return self._by_horizon(
            self.projector.periods - 1, 1, **flows, closing=closing, signups=signups
        )

    def _active_users(self) -> pa.Table:
        (daily, _), tally = self._retained, self.outlook.tally
        weekly = np.maximum(tally[:, WEEKLY], daily)
        monthly = np.maximum(tally[:, MONTHLY], weekly)
        # The first windows reach back before the log.
        day = np.arange(len(daily))
        wau, mau = pa.array(weekly, mask=day < 6), pa.array(monthly, mask=day < 29)
        return self._by_horizon(self.projector.periods, 1, dau=daily, wau=wau, mau=mau)

    def _revenue(self) -> pa.Table:
        """Its interval is as wide, in proportion, as that of the users who bring it in."""
        assert self.projector.value
        outlook, worth = self.outlook, np.abs(self.projector.value.by_state)
        existing, new = outlook.existing[:, -1], outlook.new[:, -1]
        scale = (existing + new) / np.maximum(self._expected @ worth, 1e-300)
        low, high = np.sort([bound @ worth * scale for bound in self._interval], axis=0)
        unknown = np.full(self.projector.periods, np.nan)
        ahead = {"low": low, "high": high, "existing": existing, "new": new}
        return self._by_horizon(
            len(unknown),
            1,
            revenue=np.append(outlook.actual_revenue, existing + new),
            **{
                name: pa.array(np.append(unknown, it), from_pandas=True)
                for name, it in ahead.items()
            },
        )

    def _cohorts(self) -> pa.Table:
        summary, grid, clock = self.summary, self.projector.spec.grid, self.summary.window.clock
        expected = self.outlook.cohorts
        ahead = (0, 0), (0, expected.shape[1] - grid.ages), (0, 0)
        changes, settled = self.outlook.changes[:, :, :-1]
        present, settled = np.pad(changes.cumsum(axis=1), ahead), np.pad(settled, ahead)
        observed, forecast = present.sum(axis=2), np.rint(expected.sum(axis=2)).astype(np.int64)
        if len(summary.window.periods) - 1 > grid.ages:
            forecast[:, grid.ages :] = 0  # Older users were observed there, but not counted.
        if self.projector.job.input.follow_up == "as_of":
            shares = (present + expected) / np.maximum(observed + forecast, 1)[..., None]
        else:
            moves = summary.graph.allowed & ~np.eye(len(summary.states), dtype=bool)
            shares = observed_shares(present, settled, moves.sum(axis=1) == 0)
        cohort, age = cell = np.nonzero(observed + forecast)
        return pa.table(
            {
                "cohort": pa.array(grid.names[cohort], from_pandas=True),
                "age": age * (grid.step / clock.unit) if clock.continuous else age,
                "users": observed[cohort, 0],
                "observed": observed[cell],
                "forecast": forecast[cell],
            }
            | {f"p_{state}": shares[cohort, age, at] for at, state in enumerate(summary.states)}
        )
