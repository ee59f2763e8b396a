"""model.json: a model, and the kind of time that it is in."""

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.models import Model, load_model
from sojourn.storage import files


def write_model(location: str, model: Model, job: Job) -> None:
    files.write_json(location, {"time": _time(job)} | model.to_dict())


def read_model(location: str, job: Job) -> Model:
    content = files.read_json(location)
    if not isinstance(content, dict) or "time" not in content:
        raise DataError(f"{location} is not a model. Give the model.json of a run.")
    if content["time"] != _time(job):
        raise ConfigError(
            f"{location} was fitted with {content['time']}, but the job has {_time(job)}. "
            "Use the model's [model].period and time_format, or fit again."
        )
    return load_model(content)


def _time(job: Job) -> dict[str, str | float]:
    return {"period": job.model.period, "axis": "number" if job.input.numeric else "calendar"}
