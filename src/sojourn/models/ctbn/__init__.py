"""Continuous-time Bayesian networks: several variables whose rates depend on each other."""

import math

from sojourn.models.family import Capability, Family

CTBN = Family(
    name="ctbn",
    evidence="observations",
    supports=frozenset({Capability.CONTINUOUS, Capability.STATES, Capability.NETWORK}),
    fitter="sojourn.models.ctbn.fit.entry:fit_training",
    loader="sojourn.models.ctbn.model:load_network_model",
    binder="sojourn.models.ctbn.forecast.belief:NetworkPredictor.of",
    sample_users=200_000,
    sample_periods=math.inf,
)
