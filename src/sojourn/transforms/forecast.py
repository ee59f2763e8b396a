"""Statistics and a model in, the forecast tables out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Self

import apache_beam as beam
import numpy as np
import pyarrow as pa

from sojourn.core import progress
from sojourn.core.arrays import Floats
from sojourn.core.cohorts import CohortGrid, observed_shares
from sojourn.core.config import Job, JobLike, load_job
from sojourn.kernels.paths import add_to_cohorts
from sojourn.models import Model
from sojourn.models.posterior import Posterior
from sojourn.models.prediction.arguments import mark_states
from sojourn.storage.summary import Summary, Users
from sojourn.storage.tables import write_table
from sojourn.transforms.engine import Rounds, over_buckets
from sojourn.transforms.user_tables import period_starts, rates_table, users_table

_CHUNK_CELLS = 2_000_000


class Forecast(beam.PTransform):
    """Score the users of a `Summary`, and write the forecast's tables under `folder`.

    Yields the totals as an Arrow table.
    """

    def __init__(self, job: JobLike, model: Model, folder: str, *, shards: int = 1) -> None:
        super().__init__()
        self.job, self.model, self.folder, self.shards = load_job(job), model, str(folder), shards
        mark_states(self.job.forecast.reach, model.graph, "[forecast].reach")

    def expand(self, summaries: beam.PCollection) -> beam.PCollection:
        plan = partial(_plan, self.job, self.model, self.folder)
        steps = over_buckets(plan, self.shards, self.job.engine.threads)
        return summaries | Rounds(steps, self.shards)


def _plan(job: Job, model: Model, folder: str, summaries: list[Summary]) -> "Scoring":
    [summary] = summaries
    return Scoring(job, summary, summary.grid, model, folder)


@dataclass(frozen=True, eq=False)
class Expected:
    """Expected users, summed over buckets."""

    totals: Floats
    """(horizons, states)."""
    cohorts: Floats
    """(cohorts, ages, states)."""

    def __add__(self, other: Self) -> Self:
        return type(self)(self.totals + other.totals, self.cohorts + other.cohorts)


@dataclass(frozen=True, eq=False)
class Scoring:
    job: Job
    summary: Summary
    grid: CohortGrid
    model: Model
    folder: str

    @property
    def buckets(self) -> int:
        return len(self.summary.partitions)

    @property
    def shared_end(self) -> bool:
        """Whether everyone is forecast from `as_of`, rather than from their own last row."""
        return self.job.input.follow_up == "as_of"

    def work(self, bucket: int) -> Expected:
        horizons, states = np.array(self.job.horizons, np.float64), len(self.summary.states)
        seed, tolerance = self.job.model.seed, self.job.forecast.tolerance
        # Forecasts continue the cohort table only where they fall on its ages.
        continued = self.shared_end and not self.job.model.continuous
        ages = self.grid.ages + len(horizons) * continued
        expected = Expected(
            np.zeros((len(horizons), states)), np.zeros((len(self.grid.names), ages, states))
        )

        def tables() -> Iterator[pa.Table]:
            for users, posterior in self._chunks(bucket, expected.totals.size):
                probability = posterior.distribution(horizons, seed=seed, tolerance=tolerance)
                expected.totals[:] += probability.sum(axis=0)
                if continued:
                    cohort, age = (
                        self.grid.cohort_of(users.start, users.born),
                        users.end - users.start,
                    )
                    add_to_cohorts(probability, cohort, age.astype(np.int64), expected.cohorts)
                yield users_table(
                    self.job, self.summary.window.clock, users, posterior, probability
                )
                progress.advance(len(probability))

        write_table(self.folder, "users", tables(), part=bucket)
        if self.job.forecast.rates:
            rates = starmap(rates_table, self._chunks(bucket, states**2))
            write_table(self.folder, "rates", rates, part=bucket)
        return expected

    def finish(self, expected: Expected) -> pa.Table:
        totals = self._totals_table(expected.totals)
        write_table(self.folder, "totals", [totals])
        write_table(self.folder, "cohorts", [self._cohorts_table(expected.cohorts)])
        return totals

    def _chunks(self, bucket: int, cells: int) -> Iterator[tuple[Users, Posterior]]:
        """As many users at a time as leave room for `cells` numbers each."""
        size = max(1, _CHUNK_CELLS // cells)
        for users in self.summary.read_users([bucket]):
            for begin in range(0, len(users.start), size):
                part = slice(begin, begin + size)
                some = replace(users, **{name: it[part] for name, it in vars(users).items()})
                yield some, self.model.posterior(some.statistics, past=self.job.forecast.past)

    def _totals_table(self, totals: Floats) -> pa.Table:
        horizon = np.repeat(self.job.horizons, totals.shape[1])
        window = self.summary.window
        period_start = period_starts(np.array([window.end], float), horizon, window.clock)
        if not self.shared_end:
            period_start = pa.nulls(len(horizon), period_start.type)
        return pa.table(
            {
                "horizon": horizon,
                "period_start": period_start,
                "state": self.summary.states * len(totals),
                "expected": totals.ravel(),
            }
        )

    def _cohorts_table(self, expected: Floats) -> pa.Table:
        summary, grid, clock = self.summary, self.grid, self.summary.window.clock
        ahead = (0, 0), (0, 0), (0, expected.shape[1] - grid.ages), (0, 0)
        present, settled = np.pad(summary.read_cohorts(), ahead)
        observed, forecast = present.sum(axis=2), np.rint(expected.sum(axis=2)).astype(np.int64)
        if len(summary.window.periods) - 1 > grid.ages:
            forecast[:, grid.ages :] = 0  # Older users were observed there, but not counted.
        if self.shared_end:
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
            | {
                f"p_{state}": shares[cohort, age, index]
                for index, state in enumerate(summary.states)
            }
        )
