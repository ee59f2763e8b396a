"""model.json: a model, the kind of time that it is in, and how well it forecasts."""

from pydantic import BaseModel

from sojourn.core.errors import ConfigError, DataError
from sojourn.core.time import Clock
from sojourn.models.family import REGISTRY, family_named
from sojourn.models.fitted import FittedModel
from sojourn.models.shocks import Shocks
from sojourn.storage import files


class _Saved(BaseModel, extra="allow"):
    """The keys that every family's file has. The other keys are the family's own."""

    time: dict[str, str | float]
    as_of: str
    shocks: Shocks
    backtest: list[dict[str, str | float | None]]


def write_model(location: str, model: FittedModel, clock: Clock) -> None:
    """Save a model that was fitted on the time axis of `clock`."""
    saved = _Saved(
        time=_time_axis(clock), as_of=model.as_of, shocks=model.shocks, backtest=model.backtest
    )
    files.write_json(location, model.to_dict() | saved.model_dump())


def read_model(location: str, clock: Clock) -> FittedModel:
    """Read a saved model, which must have been fitted on the time axis of `clock`."""
    saved = files.read_record(location, _Saved)
    if saved.time != _time_axis(clock):
        raise ConfigError(
            f"{location} was fitted with {saved.time}, but the job has {_time_axis(clock)}. "
            "Use the model's [model].period and time_format, or fit again."
        )
    content = saved.model_extra or {}
    name = str(content.get("family"))
    try:
        # The mixtures' loader says what is wrong with a file of no known family.
        model = family_named(name if name in REGISTRY else "mixture").load(content)
    except DataError as error:
        raise DataError(f"{location}: {error}") from None
    return FittedModel(model, saved.shocks, saved.backtest, as_of=saved.as_of)


def _time_axis(clock: Clock) -> dict[str, str | float]:
    return {"period": clock.period, "axis": "calendar" if clock.timezone else "number"}
