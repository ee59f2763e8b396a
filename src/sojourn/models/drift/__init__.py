"""The default for plain activity: users drift between hidden levels, and may leave for good."""

from sojourn.models.family import Capability, Family

DRIFT = Family(
    name="drift",
    evidence="sequences",
    supports=frozenset(
        {Capability.PERIODS, Capability.CALENDAR, Capability.FEATURES, Capability.QUERIES}
    ),
    fitter="sojourn.models.drift.fit.fitting:fit_training",
    loader="sojourn.models.drift.loading:load_drift",
    binder="sojourn.models.drift.model:DriftModel.for_query",
    is_default=True,
    sample_users=30_000,
    sample_periods=2_000_000,
)
