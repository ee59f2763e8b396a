"""The migration of a renewal model.json from format version 1, with no change to what it forecasts.

Version 1 had no shared odds. Each stick had blocks of coefficients for the weekday and the month.
"""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from sojourn.models.calendar import WEEKDAYS
from sojourn.models.saved import parse_saved

# The terms of version 1's columns, in their order. Its week began on Thursday.
_WEEKDAYS = WEEKDAYS[3:] + WEEKDAYS[:3]
_MONTHS = [f"month {month}" for month in range(1, 13)]


class _Coefficients(BaseModel, extra="allow"):
    weekday: Annotated[list[float], Field(min_length=7, max_length=7)] = []
    month: Annotated[list[float], Field(min_length=12, max_length=12)] = []


class _Stick(BaseModel, extra="allow"):
    coefficients: _Coefficients = _Coefficients()


class _Saved(BaseModel):
    sticks: list[_Stick]


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a file of version 1, as version 2 would have it."""
    sticks = [_upgrade_stick(stick) for stick in parse_saved(_Saved, content, 1).sticks]
    return content | {"format_version": 2, "sticks": sticks}


def _upgrade_stick(stick: _Stick) -> dict[str, Any]:
    old = stick.coefficients
    upgraded = stick.model_dump() | {"coefficients": old.model_dump(exclude={"weekday", "month"})}
    effects = dict(zip(_WEEKDAYS, old.weekday, strict=False))
    effects |= dict(zip(_MONTHS, old.month, strict=False))
    if effects:
        # The calendar's weekday terms are centred, so their mean goes to the level.
        level = sum(old.weekday) / 7
        upgraded["shared"] = {"series": {"before": level, "level": level, "effects": effects}}
    return upgraded
