"""A model together with what is known of how well it forecasts: all that model.json holds."""

import math
from dataclasses import dataclass, field
from typing import Any

from sojourn.models.family import family_named
from sojourn.models.interface import Model, Predictor, Query
from sojourn.models.saved import check_text, damaged
from sojourn.models.shocks import Shocks

_REPORTED_SCORES = {"model", "total_error", "log_loss", "brier"}


@dataclass(frozen=True, eq=False)
class FittedModel:
    """What `run.model` is. It has the attributes of the family's model too, such as `posterior`."""

    model: Model
    shocks: Shocks = field(default_factory=Shocks)
    """How far totals stray from the model's forecasts, which sets the width of intervals."""
    backtest: list[dict[str, Any]] = field(default_factory=list)
    """The inner backtest's scores: this model's first, then those of its rivals."""
    choice_notes: tuple[str, ...] = ()
    """Sentences on how it was chosen."""
    as_of: str = ""
    """The date of the data that it was fitted to."""

    def __post_init__(self) -> None:
        """Check the parts against each other: those of a saved model are read apart."""
        check_text([self.as_of, self.backtest])
        sizes = {len(self.shocks.passing), len(self.shocks.lasting)}
        if sizes not in ({0}, {len(self.model.graph.states)}):
            raise damaged("there is not one for each state", "shocks")
        for index, row in enumerate(self.backtest):
            _check_scores(row, index)

    def __getattr__(self, name: str) -> Any:
        if name == "model":  # Pickle asks an empty instance for its attributes.
            raise AttributeError(name)
        return getattr(self.model, name)

    def predictor(self, query: Query) -> Predictor:
        """The model, ready to answer `query`."""
        return family_named(self.model.family).bind(self.model, query)


def _check_scores(row: dict[str, Any], index: int) -> None:
    if not row.keys() >= _REPORTED_SCORES:
        raise damaged("a score is missing", "backtest", index)
    scores = [score for name, score in row.items() if name != "model" and score is not None]
    if not all(isinstance(score, float | int) and math.isfinite(score) for score in scores):
        raise damaged("a score is not a number", "backtest", index)
    if not isinstance(row["model"], str):
        raise damaged("its name is not text", "backtest", index)
