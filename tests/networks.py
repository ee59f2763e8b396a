"""Small networks and evidence for the CTBN tests."""

import numpy as np

from sojourn.core.observations import ARRIVE, HOLD, JUMP, POINT, Observations
from sojourn.models.ctbn.network import Network, Variable

ROWS = [
    (0.0, 0, 1, HOLD),
    (0.3, 1, 2, POINT),
    (0.5, 0, 0, JUMP),
    (0.8, 2, 1, ARRIVE),
    (0.9, 1, 0, HOLD),
    (1.2, 0, 0, POINT),
    (1.4, 1, 1, JUMP),
    (1.4, 1, 1, POINT),
]


def cyclic(seed=0, speeds=(1, 1, 1)):
    random, sizes, variables = np.random.default_rng(seed), (2, 3, 2), []
    for name, size, parents, speed in zip("abc", sizes, [(2, 1), (0,), (1,)], speeds, strict=True):
        rates = speed * random.gamma(2, 0.5, (np.prod([sizes[it] for it in parents]), size, size))
        initial = random.dirichlet(np.ones(size))
        variables.append(Variable(name, tuple("xyz"[:size]), parents, initial, rates))
    network = Network(tuple(variables))
    return network.with_rates(network.rates)


def single(rates):
    size = len(rates)
    states = tuple(map(str, range(size)))
    network = Network((Variable("a", states, (), np.eye(size)[0], np.array([rates], float)),))
    return network.with_rates(network.rates)


def seen(rows, end):
    time, *codes = np.array(rows, float).reshape(-1, 4).T.copy()
    return Observations(np.array([0, len(rows)]), time, *np.int32(codes), np.array([float(end)]))


def numbers(content):
    if isinstance(content, dict):
        content = [content[key] for key in sorted(content) if key != "given"]
    return [it for part in content for it in numbers(part)] if type(content) is list else [content]
