"""Each user's future under a network, averaged over their own rates and their hidden past."""

import numpy as np

from sojourn.core.arrays import Keys
from sojourn.core.errors import DataError
from sojourn.core.observations import Observations
from sojourn.kernels.lanes import WIDE
from sojourn.models.ctbn.completion import is_small, is_whole
from sojourn.models.ctbn.forecast.alternation import UserForecasts, alternate
from sojourn.models.ctbn.forecast.weighing import weigh_draws
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.query import MAX_STIFFNESS
from sojourn.models.ctbn.targets import Targets

_WEIGHED_STATES = 512
"""Above this many joint states, weighing takes several times as long as chains."""
_HOPELESS = 0.3
_ATTEMPTS = (1, 0.8), (8, _HOPELESS)
"""A multiple of `draws` to weigh, and how even the weights must be. Chains take who is left."""
_MOST_STEPS = 1e6
"""Along one user's path, where paths are drawn. Each is drawn dozens of times."""


def forecast_network(
    model: NetworkModel,
    seen: Observations,
    key: Keys,
    targets: Targets,
    draws: int,
    seed: int,
) -> UserForecasts:
    network, users = model.network, len(key)
    small, whole = is_small(network), is_whole(seen, len(network.variables))
    span = seen.end.max(initial=0) + targets.times[-1]
    if network.pace * span > (MAX_STIFFNESS if small and whole.all() else _MOST_STEPS):
        raise DataError(
            f"The model's rates of {network.fastest} are too fast for a time of {span:g}. "
            "Merge states that last only moments, shorten the horizon, or fit the model again."
        )
    chances = np.empty((users, *targets.shape))
    out = UserForecasts(chances, np.zeros(users), np.ones(users), np.zeros(users, np.bool_))
    weighable = model.varies and network.joint_size <= _WEIGHED_STATES
    done, trying = np.zeros(users, np.bool_), np.arange(users if weighable else 0)
    for multiple, least in _ATTEMPTS:
        if len(trying):
            some, count = (seen.select(trying), key[trying]), multiple * max(draws, WIDE)
            found = weigh_draws(model, *some, targets, count, seed)
            out.chances[trying], out.error[trying] = found.chances, found.error
            done[trying] = found.evenness >= least
            trying = trying[~done[trying] & (found.evenness >= _HOPELESS)]
    for left in filter(np.any, (~done & whole, ~done & ~whole)):
        rest = alternate(model, seen.select(left), key[left], targets, draws, seed)
        for column, own in zip(out, rest, strict=True):
            column[left] = own
    chances.clip(0, 1, out=chances)
    return out
