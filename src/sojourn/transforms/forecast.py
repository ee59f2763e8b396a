"""The Beam transform of the forecast stage: histories and a model in, the forecast's tables out."""

from functools import partial

import apache_beam as beam

from sojourn.core.graph import mark_states
from sojourn.forecasting.stage import ForecastStage
from sojourn.models.fitted import FittedModel
from sojourn.models.interface import Model
from sojourn.storage.job_file import JobLike, load_job
from sojourn.transforms.engine import Rounds, over_buckets


class Forecast(beam.PTransform):
    """Forecast the users of a `Summary` as `sojourn.run` would, and yield the totals as a table.

    `job` says what to forecast, and `model` is a fitted run's `model`. Every table is written under
    `folder`, which all of the `shards` workers that share the job must reach.
    """

    def __init__(
        self, job: JobLike, model: FittedModel | Model, folder: str, *, shards: int = 1
    ) -> None:
        super().__init__()
        self.job, self.shards = load_job(job), shards
        mark_states(self.job.forecast.reach, model.graph.states, "[forecast].reach")
        fitted = model if isinstance(model, FittedModel) else FittedModel(model)
        self.plan = partial(ForecastStage.plan, self.job, fitted, str(folder))

    def expand(self, summaries: beam.PCollection) -> beam.PCollection:
        steps = over_buckets(self.plan, self.shards, self.job.engine.threads)
        return summaries | Rounds(steps, self.shards)
