"""A made-up subscription, whose plan, engagement and payment health drive each other."""

import numpy as np

from sojourn.core.arrays import Array
from sojourn.kernels.ctbn.personal_rates import draw_rates
from sojourn.models.ctbn.declared import Declared
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.simulation import simulate, states_at

_START = np.datetime64("2024-01-01T00:00:00", "s")
_CHECK_DAYS = 30
_VARIABLES = [
    Declared("plan", ("free", "paid", "churned"), (1, 2), None),
    Declared("engagement", ("active", "dormant"), (0,), None),
    Declared("payment", ("ok", "failing"), (), None),
]


def _network() -> Network:
    """Rates are per day."""
    shape = Network.of(_VARIABLES, [it.parents or () for it in _VARIABLES])
    cells = np.zeros_like(shape.rates)
    plan, engagement, payment = shape.by_variable(cells)
    dormant, failing = np.indices((2, 2)).reshape(2, -1)
    plan[:, 0, 1], plan[:, 0, 2] = 0.012 * 0.1**dormant, 0.0008 * 6.0**dormant
    plan[:, 1, 0], plan[:, 1, 2] = 0.001 * 3.0**dormant, 0.0003 * 8.0**dormant * 6.0**failing
    engagement[:, 0, 1], engagement[:, 1, 0] = [0.012, 0.005, 0.05], [0.006, 0.01, 0.001]
    payment[0, 0, 1], payment[0, 1, 0] = 0.002, 0.008
    return shape.with_rates(cells)


def simulate_subscriptions(users: int, days: int, seed: int) -> dict[str, Array]:
    """The columns `user_id`, `time`, `plan`, `engagement` and `payment`, from 1 January 2024.

    Each user has their own rates. Changes of plan and engagement are logged as they happen, and
    payment is seen only every 30 days. A row leaves empty what it does not tell.
    """
    random, network = np.random.default_rng(seed), _network()
    key, signup = (
        random.integers(2**63, size=users).astype(np.uint64),
        random.uniform(0, days, users),
    )
    mean = np.tile(network.rates, (users, 1))
    rates = draw_rates(mean, np.full_like(mean, 0.5), network.diagonal, key, seed)
    start = np.zeros((users, len(_VARIABLES)), np.int32)
    paths = simulate(network, days - signup, key, seed, start=start, rates=rates)

    logged, checks = paths.variable < 2, np.arange(0.0, days, _CHECK_DAYS)
    checked, check = np.nonzero(checks < paths.end[:, None])
    payment = states_at(paths, checks, len(_VARIABLES))[checked, check, 2]
    user = np.append(np.repeat(np.arange(users), np.diff(paths.offsets))[logged], checked)
    time = signup[user] + np.append(paths.time[logged], checks[check])
    variable = np.append(paths.variable[logged], np.full(len(checked), 2))
    state, order = np.append(paths.state[logged], payment), np.argsort(time, kind="stable")
    columns = {"user_id": user + 1, "time": _START + (86_400 * time).astype(np.int64)}
    for index, it in enumerate(_VARIABLES):
        columns[it.name] = np.array([*it.states, None])[np.where(variable == index, state, -1)]
    return {name: values[order] for name, values in columns.items()}
