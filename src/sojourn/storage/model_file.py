"""model.json: a model, the kind of time that it is in, and how well it forecasts."""

from pydantic import BaseModel

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.models.families import load_forecaster
from sojourn.models.fitted import Fitted
from sojourn.models.shocks import Shocks
from sojourn.storage import files


class _Saved(BaseModel, extra="allow"):
    time: dict[str, str | float]
    as_of: str
    shocks: Shocks
    backtest: list[dict[str, str | float | None]]


def write_model(location: str, fitted: Fitted, job: Job) -> None:
    saved = _Saved(
        time=_time(job), as_of=fitted.as_of, shocks=fitted.shocks, backtest=fitted.backtest
    )
    files.write_json(location, fitted.model.to_dict() | saved.model_dump())


def read_model(location: str, job: Job) -> Fitted:
    saved = files.read_record(location, _Saved)
    if saved.time != _time(job):
        raise ConfigError(
            f"{location} was fitted with {saved.time}, but the job has {_time(job)}. "
            "Use the model's [model].period and time_format, or fit again."
        )
    try:
        model = load_forecaster(saved.model_extra or {})
    except DataError as error:
        raise DataError(f"{location}: {error}") from None
    return Fitted(model, saved.shocks, saved.backtest, as_of=saved.as_of)


def _time(job: Job) -> dict[str, str | float]:
    return {"period": job.model.period, "axis": "number" if job.input.numeric else "calendar"}
