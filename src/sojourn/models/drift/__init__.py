"""The default for plain activity: users drift between hidden levels, and may leave for good."""

from sojourn.models.family import Capability, Family

DRIFT = Family(
    name="drift",
    evidence="sequences",
    supports=frozenset({Capability.PERIODS, Capability.FEATURES, Capability.QUERIES}),
    fitter="sojourn.models.drift.fit.fitting:fit_training",
    loader="sojourn.models.drift.loading:load_drift",
    is_default=True,
)
