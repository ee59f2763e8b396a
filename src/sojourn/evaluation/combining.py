"""How `auto` combines forecasts: the weights, and making the total's own series count.

Users' forecasts come from the favourite family and the paper's mixture. Their total is then drawn
toward the *smoothed total*, a forecast of the series of totals alone. That is done by shifting the
odds that all users share and the signups to come, so every table still agrees with every other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sojourn.core.arrays import Bools, Floats
from sojourn.evaluation.inner_backtest import InnerBacktest
from sojourn.evaluation.scores import CutoffResult
from sojourn.forecasting.measures.totals import TotalsForecast
from sojourn.forecasting.projection import project
from sojourn.models.fitted import FittedModel, SignupFactors

# The mixture has no weight until it draws level, and half of its most once its log loss is this
# share lower.
_TELLING_ADVANTAGE, _MOST_MIXTURE = 0.01, 0.5
# The smoothed total's weight before any backtest, and the cut-offs that this counts as.
_USUAL_WEIGHT, _PRIOR_CUTOFFS, _MOST_WEIGHT = 0.55, 12.0, 0.8
# Beyond so many paces a series knows little that the users do not, and its weight falls away.
_SERIES_REACH = 20
# A series keeps half of its weight at a horizon if it is so many times as long.
_SERIES_LENGTH = 2
# A shift of the odds moves users' chances by this share of what it would with known levels.
_RESPONSE = 0.8
_MOST_SHIFT, _MOST_FACTOR = 0.3, 2.0


def mixture_weight(favourite_loss: float, mixture_loss: float, history_seen: float) -> float:
    """The weight of the paper's mixture, from both log losses in the inner backtest.

    That backtest's first fit saw only the share `history_seen` of the log, which tells against the
    richer family, so a short log's verdict counts for little.
    """
    advantage = max(1 - mixture_loss / max(favourite_loss, 1e-300), 0) / _TELLING_ADVANTAGE
    return round(_MOST_MIXTURE * history_seen**2 * advantage**2 / (1 + advantage**2), 2)


def series_weight(
    ours: Sequence[CutoffResult], smoothed: Sequence[CutoffResult], state: int
) -> float:
    """The weight of the smoothed total: least squares on a state's totals, shrunk to the usual."""
    if not ours:
        return _USUAL_WEIGHT
    miss, gap = [], []
    for own, other in zip(ours, smoothed, strict=True):
        assert own.total is not None
        assert other.total is not None
        size = own.actual[:, state].mean() + 1
        miss.append((own.actual - own.total)[:, state] / size)
        gap.append((other.total - own.total)[:, state] / size)
    misses, gaps = np.concatenate(miss), np.concatenate(gap)
    least_squares = misses @ gaps / (gaps @ gaps + 1e-12)
    # The further apart the two are beside the error that is left, the more the backtest says.
    left = misses - np.clip(least_squares, 0, 1) * gaps
    evidence = len(ours) * (gaps @ gaps) / (left @ left + 1e-12)
    weight = _USUAL_WEIGHT + (least_squares - _USUAL_WEIGHT) * evidence / (
        evidence + _PRIOR_CUTOFFS
    )
    return float(np.clip(weight, 0, _MOST_WEIGHT))


@dataclass(frozen=True, eq=False)
class SeriesLean:
    """How far the total of the one retained state is drawn toward its smoothed series."""

    backtest: InnerBacktest
    retained: Bools
    ours: Sequence[CutoffResult]
    smoothed: Sequence[CutoffResult]

    @property
    def state(self) -> int:
        return int(self.retained.argmax())

    @property
    def weights(self) -> Floats:
        """(steps,) of the smoothed total."""
        weight = series_weight(self.ours, self.smoothed, self.state)
        return weight * self._fading(self.backtest.future.steps)

    def applied_to(self, model: FittedModel, threads: int | None) -> FittedModel:
        backtest, future = self.backtest, self.backtest.future
        totals = project(backtest.sample, model, future, threads=threads).totals
        smoothed = backtest.actuals.smoothed(future.steps, backtest.calendar, self.retained)
        change = self.weights * (smoothed - totals.expected)[:, self.state]
        return _steer(model, totals, change, self.state, int(backtest.sample.window.end))

    def combined_results(self) -> list[CutoffResult]:
        """Our results with combined totals, each by the weight that the other cut-offs give."""
        results = []
        for index, (own, other) in enumerate(zip(self.ours, self.smoothed, strict=True)):
            assert own.total is not None
            assert other.total is not None
            our_rest, its_rest = (
                [*each[:index], *each[index + 1 :]] for each in (self.ours, self.smoothed)
            )
            weights = series_weight(our_rest, its_rest, self.state) * self._fading(len(own.total))
            total = own.total + weights[:, None] * (other.total - own.total)
            results.append(replace(own, total=total))
        return results

    def _fading(self, steps: int) -> Floats:
        """(steps,) the share of its weight that the series keeps at each horizon."""
        horizon, periods = np.arange(1, steps + 1), self.backtest.actuals.periods
        within_reach = np.minimum(_SERIES_REACH * self.backtest.calendar.pace / horizon, 1) ** 2
        return within_reach * periods / (periods + _SERIES_LENGTH * horizon)


def _steer(
    model: FittedModel, totals: TotalsForecast, change: Floats, state: int, first: int
) -> FittedModel:
    """The model, such that a state's `totals` from the period `first` on move by about `change`.

    Known users and signups each take a share of it in proportion to their variance.
    """
    sums = totals.sums
    response = _RESPONSE * sums.variance[:, state]
    of_users = response**2 * np.add(*model.shocks.variances(len(change)))[:, state]
    of_signups = totals.signup_variance[:, state]
    by_signups = of_signups / (of_users + of_signups + 1e-12)
    shifts = np.clip(change * (1 - by_signups) / (response + 1), -_MOST_SHIFT, _MOST_SHIFT)
    factors = 1 + change * by_signups / (sums.new[:, state] + 1)
    factors = np.clip(factors, 1 / _MOST_FACTOR, _MOST_FACTOR).round(5)
    steerable: Any = model.model
    return replace(
        model,
        model=steerable.shifted(shifts),
        signup_factors=SignupFactors(first=first, factors=tuple(factors.tolist())),
    )
