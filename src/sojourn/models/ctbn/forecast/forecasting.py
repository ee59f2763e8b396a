"""Each user's future under a network, averaged over their own rates and their hidden past.

Importance sampling (`weighing`) is tried first, where the joint space is small. Markov chains
(`alternation`) take the users for whom its weights are too uneven.
"""

import numpy as np

from sojourn.core.arrays import Keys
from sojourn.core.errors import DataError
from sojourn.core.observations import Observations
from sojourn.kernels.lanes import WIDE
from sojourn.models.ctbn.completion import is_small, is_whole
from sojourn.models.ctbn.forecast.alternation import UserForecasts, forecast_by_chains
from sojourn.models.ctbn.forecast.weighing import forecast_by_weighing
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.query import MAX_STIFFNESS
from sojourn.models.ctbn.targets import Targets

_WEIGHED_STATES = 512
"""Above this many joint states, weighing takes several times as long as chains."""
_LEAST_EFFECTIVE_SHARE = 0.3
"""A user whose effective share of the draws is below this is not worth weighing again."""
_ATTEMPTS = (1, 0.8), (8, _LEAST_EFFECTIVE_SHARE)
"""For each attempt at weighing: a multiple of `draws`, and the effective share to accept."""
_MOST_STEPS = 1e6
"""The most expected jumps on one user's path, where paths are drawn dozens of times each."""


def forecast_network(
    model: NetworkModel,
    observations: Observations,
    key: Keys,
    targets: Targets,
    draws: int,
    seed: int,
) -> UserForecasts:
    """Each user's chances of the `targets`, whose times count from the end of their observations.

    `draws` is about how many draws of each user's rates and past are averaged. They depend only on
    the user's `key` and on `seed`.
    """
    network = model.network
    users = len(key)
    small = is_small(network)
    whole = is_whole(observations, len(network.variables))
    span = observations.end.max(initial=0) + targets.times[-1]
    if network.max_rate * span > (MAX_STIFFNESS if small and whole.all() else _MOST_STEPS):
        raise DataError(
            f"The model's rates of {network.fastest_variable} are too fast for a time of {span:g}. "
            "Merge states that last only moments, shorten the horizon, or fit the model again."
        )
    chances = np.empty((users, *targets.shape))
    out = UserForecasts(chances, np.zeros(users), np.ones(users), np.zeros(users, np.bool_))
    weighable = model.varies and network.joint_size <= _WEIGHED_STATES
    done = np.zeros(users, np.bool_)
    trying = np.arange(users if weighable else 0)
    for multiple, least_share in _ATTEMPTS:
        if len(trying):
            count = multiple * max(draws, WIDE)
            weighed = forecast_by_weighing(
                model, observations.select(trying), key[trying], targets, count, seed
            )
            out.chances[trying] = weighed.chances
            out.error[trying] = weighed.error
            done[trying] = weighed.effective_share >= least_share
            trying = trying[~done[trying] & (weighed.effective_share >= _LEAST_EFFECTIVE_SHARE)]
    # Whole paths go apart from the others, since they have no hidden past to draw.
    for remaining in (~done & whole, ~done & ~whole):
        if remaining.any():
            rest = forecast_by_chains(
                model, observations.select(remaining), key[remaining], targets, draws, seed
            )
            for column, values in zip(out, rest, strict=True):
                column[remaining] = values
    chances.clip(0, 1, out=chances)
    return out
