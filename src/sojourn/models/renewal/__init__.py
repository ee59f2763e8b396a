"""The default for state logs and spells: each move is a regression on a renewal clock."""

from sojourn.models.family import Capability, Family

RENEWAL = Family(
    name="renewal",
    evidence="sequences",
    supports=frozenset(
        {
            Capability.PERIODS,
            Capability.CALENDAR,
            Capability.STATES,
            Capability.FEATURES,
            Capability.QUERIES,
        }
    ),
    fitter="sojourn.models.renewal.fit.fitting:fit_training",
    loader="sojourn.models.renewal.loading:load_renewal",
    binder="sojourn.models.renewal.model:RenewalModel.for_query",
    is_default=True,
)
