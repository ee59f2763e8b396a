"""A made-up subscription, whose plan, engagement and payment health drive each other."""

import numpy as np

from sojourn.core.arrays import Array
from sojourn.kernels.ctbn.personal_rates import draw_rates
from sojourn.models.ctbn.declared import DeclaredVariable
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.simulation import simulate, states_at

_START = np.datetime64("2024-01-01T00:00:00", "s")
_DAY_SECONDS = 86_400
_CHECK_DAYS = 30
_SPREAD = 0.5
"""The variance of each rate between users, over its squared mean."""
_PLAN, _ENGAGEMENT, _PAYMENT = range(3)
_FREE, _PAID, _CHURNED = range(3)
_ACTIVE, _DORMANT = range(2)
_OK, _FAILING = range(2)
_VARIABLES = [
    DeclaredVariable("plan", ("free", "paid", "churned"), (_ENGAGEMENT, _PAYMENT), None),
    DeclaredVariable("engagement", ("active", "dormant"), (_PLAN,), None),
    DeclaredVariable("payment", ("ok", "failing"), (), None),
]


def _network() -> Network:
    """The network with the users' mean rates, which are per day."""
    template = Network.of(_VARIABLES, [declared.parents or () for declared in _VARIABLES])
    cells = np.zeros_like(template.rates)
    plan, engagement, payment = template.by_variable(cells)
    # Whether each of the plan's four configurations of parents is dormant, and is failing.
    dormant, failing = np.indices((2, 2)).reshape(2, -1)
    plan[:, _FREE, _PAID] = 0.012 * 0.1**dormant
    plan[:, _FREE, _CHURNED] = 0.0008 * 6.0**dormant
    plan[:, _PAID, _FREE] = 0.001 * 3.0**dormant
    plan[:, _PAID, _CHURNED] = 0.0003 * 8.0**dormant * 6.0**failing
    engagement[:, _ACTIVE, _DORMANT] = [0.012, 0.005, 0.05]
    engagement[:, _DORMANT, _ACTIVE] = [0.006, 0.01, 0.001]
    payment[:, _OK, _FAILING] = 0.002
    payment[:, _FAILING, _OK] = 0.008
    return template.with_rates(cells)


def simulate_subscriptions(users: int, days: int, seed: int) -> dict[str, Array]:
    """The columns `user_id`, `time`, `plan`, `engagement` and `payment`, from 1 January 2024.

    Each user has their own rates. Changes of plan and engagement are logged as they happen, and
    payment is seen only every 30 days. A row leaves empty what it does not tell.
    """
    random = np.random.default_rng(seed)
    network = _network()
    key = random.integers(2**63, size=users).astype(np.uint64)
    signup = random.uniform(0, days, users)
    mean = np.tile(network.rates, (users, 1))
    rates = draw_rates(mean, np.full_like(mean, _SPREAD), network.diagonal, key, seed)
    start = np.zeros((users, len(_VARIABLES)), np.int32)
    paths = simulate(network, days - signup, key, seed, start=start, rates=rates)

    logged = paths.variable != _PAYMENT
    checks = np.arange(0.0, days, _CHECK_DAYS)
    checked, check = np.nonzero(checks < paths.end[:, None])
    payment = states_at(paths, checks, len(_VARIABLES))[checked, check, _PAYMENT]
    user = np.append(np.repeat(np.arange(users), np.diff(paths.offsets))[logged], checked)
    time = signup[user] + np.append(paths.time[logged], checks[check])
    variable = np.append(paths.variable[logged], np.full(len(checked), _PAYMENT))
    state = np.append(paths.state[logged], payment)
    order = np.argsort(time, kind="stable")
    columns = {"user_id": user + 1, "time": _START + (_DAY_SECONDS * time).astype(np.int64)}
    for index, declared in enumerate(_VARIABLES):
        columns[declared.name] = np.array([*declared.states, None])[
            np.where(variable == index, state, -1)
        ]
    return {name: values[order] for name, values in columns.items()}
