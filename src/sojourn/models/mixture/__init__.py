"""The paper's families: each user follows a Markov chain of their own, drawn from a mixture."""

from dataclasses import replace

from sojourn.models.family import Capability, Family

MIXTURE = Family(
    name="mixture",
    evidence="counts",
    supports=frozenset(Capability) - {Capability.NETWORK, Capability.CALENDAR},
    fitter="sojourn.models.mixture.fit.entry:fit_training",
    loader="sojourn.models.mixture.loading:load_mixture",
)
MARKOV = replace(MIXTURE, name="markov")
DIRICHLET = replace(MIXTURE, name="dirichlet", supports=MIXTURE.supports - {Capability.CONTINUOUS})
