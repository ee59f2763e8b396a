"""Peers on activity logs: (users, periods) activity in, (users, steps) chances out."""

import lightgbm
import numpy as np
import pandas as pd
from lifetimes import BetaGeoBetaBinomFitter
from scipy.optimize import minimize
from scipy.special import betaln, logsumexp

CUTOFFS = 12


def by_lightgbm(active, steps):
    """Recency, frequency, age, three decayed rates and the step, from twelve earlier cut-offs."""
    end, first = active.shape[1], active.argmax(axis=1)

    def rows(cutoff, count):
        known = first < cutoff
        past, lag = active[known, :cutoff], np.arange(cutoff)[::-1]
        rates = [(1 - it) * past @ it**lag for it in (0.5, 0.8, 0.95)]
        own = np.column_stack(
            [past[:, ::-1].argmax(axis=1), past.sum(axis=1), cutoff - first[known], *rates]
        )
        step = np.tile(np.arange(count), len(own))
        return np.column_stack([own.repeat(count, axis=0), step]), active[
            known, cutoff : cutoff + count
        ]

    cutoffs = np.unique(np.linspace(max(1, end - 2 * steps), end - 1, CUTOFFS).round().astype(int))
    inputs, outcomes = zip(*(rows(it, min(steps, end - it)) for it in cutoffs), strict=True)
    data = lightgbm.Dataset(np.vstack(inputs), np.concatenate([it.ravel() for it in outcomes]))
    options = {"objective": "binary", "learning_rate": 0.05, "min_data_in_leaf": 200, "verbose": -1}
    model = lightgbm.train(options | {"num_leaves": 15, "lambda_l2": 10}, data, 150)
    return model.predict(rows(end, steps)[0]).reshape(-1, steps)


class StableBgbb(BetaGeoBetaBinomFitter):
    """The library's own likelihood underflows on long logs, so it is summed in logarithms here."""

    @staticmethod
    def _loglikelihood(params, frequency, recency, periods):
        alpha, beta, gamma, delta = params
        x, recency, periods = (np.asarray(it)[:, None] for it in (frequency, recency, periods))
        lived = np.minimum(recency + np.arange((periods - recency).max() + 1), periods + 1)
        terms = betaln(alpha + x, beta + lived - x) + betaln(
            gamma + (lived < periods), delta + lived
        )
        total = logsumexp(np.where(lived <= periods, terms, -np.inf), axis=1)
        return total - betaln(alpha, beta) - betaln(gamma, delta)


def by_bgbb(active, steps):
    first, end = active.argmax(axis=1), active.shape[1]
    last = end - 1 - active[:, ::-1].argmax(axis=1)
    summary = np.column_stack([active.sum(axis=1) - 1, last - first, end - 1 - first])
    distinct, row, weights = np.unique(summary, axis=0, return_inverse=True, return_counts=True)
    model = StableBgbb()
    found = minimize(
        lambda logs: -model._loglikelihood(np.exp(logs), *distinct.T) @ weights / len(row),
        np.zeros(4),
        method="L-BFGS-B",
        bounds=[(-6, 9)] * 4,
        options={"ftol": 1e-12},
    )
    model.params_ = pd.Series(np.exp(found.x), ["alpha", "beta", "gamma", "delta"])
    expected = model.conditional_expected_number_of_purchases_up_to_time
    totals = np.column_stack([expected(step, *distinct.T) for step in range(steps + 1)])
    return np.diff(totals, axis=1)[row].clip(1e-9, 1 - 1e-9)
