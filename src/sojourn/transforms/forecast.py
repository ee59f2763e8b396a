"""Histories and a model in, the forecast tables out."""

from functools import partial

import apache_beam as beam

from sojourn.core.graph import mark_states
from sojourn.core.job_file import JobLike, load_job
from sojourn.forecasting.scoring import Scoring
from sojourn.models.forecaster import Forecaster
from sojourn.models.shocks import Shocks
from sojourn.transforms.engine import Rounds, over_buckets


class Forecast(beam.PTransform):
    """Score the users of a `Summary`, and write the forecast's tables under `folder`.

    Yields the totals as an Arrow table. `shocks` sets the width of their intervals.
    """

    def __init__(
        self,
        job: JobLike,
        model: Forecaster,
        folder: str,
        *,
        shocks: Shocks | None = None,
        shards: int = 1,
    ) -> None:
        super().__init__()
        self.job, self.shards = load_job(job), shards
        mark_states(self.job.forecast.reach, model.graph.states, "[forecast].reach")
        self.plan = partial(Scoring.plan, self.job, model, shocks or Shocks(), str(folder))

    def expand(self, summaries: beam.PCollection) -> beam.PCollection:
        steps = over_buckets(self.plan, self.shards, self.job.engine.threads)
        return summaries | Rounds(steps, self.shards)
