"""A model, with what is known of how well it forecasts."""

import math
from dataclasses import dataclass, field
from typing import Any

from sojourn.models.forecaster import Forecaster
from sojourn.models.saved import check_text, damaged
from sojourn.models.shocks import Shocks

_REPORTED = {"model", "total_error", "log_loss", "brier"}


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

    def __post_init__(self) -> None:
        """The parts of a saved model are read apart, and meet only here."""
        check_text([self.as_of, self.backtest])
        sizes = {len(self.shocks.passing), len(self.shocks.lasting)}
        if sizes not in ({0}, {len(self.model.graph.states)}):
            raise damaged("there is not one for each state", "shocks")
        for index, row in enumerate(self.backtest):
            scores = [it for name, it in row.items() if name != "model" and it is not None]
            if not row.keys() >= _REPORTED:
                raise damaged("a score is missing", "backtest", index)
            if not all(isinstance(it, float | int) and math.isfinite(it) for it in scores):
                raise damaged("a score is not a number", "backtest", index)
            if not isinstance(row["model"], str):
                raise damaged("its name is not text", "backtest", index)
