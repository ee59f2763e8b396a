"""A model, with what is known of how well it forecasts."""

from dataclasses import dataclass, field
from typing import Any

from sojourn.models.forecaster import Forecaster
from sojourn.models.shocks import Shocks


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Forecaster
    shocks: Shocks = field(default_factory=Shocks)
    backtest: list[dict[str, Any]] = field(default_factory=list)
    """The inner backtest's scores: this model's first, then those of its rivals."""
    notes: tuple[str, ...] = ()
    """On how it was chosen."""
    as_of: str = ""
    """Of the data that it was fitted to."""
