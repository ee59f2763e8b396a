"""Checking a saved model, which may come from another version or have been edited."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sojourn.core.errors import DataError

Saved = TypeVar("Saved", bound=BaseModel)


def parse_saved(kind: type[Saved], content: Any, expected: int) -> Saved:
    version = content.get("format_version") if isinstance(content, dict) else None
    if version is None:
        raise DataError("This is not a saved model: it has no format_version. Use a model.json.")
    if version != expected:
        raise DataError(
            f"The model has format version {version!r}, but this sojourn reads {expected}. "
            "Upgrade sojourn, or fit the model again."
        )
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        parts = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        reason = ": ".join(filter(None, parts))
        raise DataError(f"The saved model is damaged ({reason}). Fit it again.") from None
