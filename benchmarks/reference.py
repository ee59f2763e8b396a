"""The method of the paper's reference code, written anew in 64-bit JAX.

It holds dense arrays of users by states by states, differentiates the whole likelihood
automatically, runs Newton-CG from zero, and predicts by Algorithm 1 with independent draws.
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import expm
from jax.scipy.special import gammaln
from scipy.optimize import minimize

jax.config.update("jax_enable_x64", True)

DRAWS = 100


def _log_beta(alpha, beta):
    return gammaln(alpha) + gammaln(beta) - gammaln(alpha + beta)


def _loss(weights, design, taken, passed):
    """Equation 3, with log-linear parameters."""
    weights = weights.reshape(2, design.shape[1], *taken.shape[1:])
    alpha, beta = jnp.exp(jnp.einsum("ud,pdij->puij", design, weights))
    return -jnp.sum(_log_beta(alpha + taken, beta + passed) - _log_beta(alpha, beta))


def fit(counts, features=()):
    """The log-likelihood reached on a full discrete graph, and CPU seconds once compiled."""
    # With no features, one row of parameters is broadcast to everyone.
    design = np.column_stack([np.ones(len(counts)), *features]) if features else np.ones((1, 1))
    passed = counts.sum(axis=2, keepdims=True) - counts.cumsum(axis=2)
    data = [jnp.asarray(it, float) for it in (design, counts[..., :-1], passed[..., :-1])]
    zero = np.zeros(2 * design.shape[1] * data[1][0].size)
    slope, curvature = (
        jax.jit(it).lower(zero, *data).compile()
        for it in (jax.value_and_grad(_loss), jax.hessian(_loss))
    )
    began = time.process_time()
    result = minimize(
        lambda weights: tuple(map(np.asarray, slope(weights, *data))),
        zero,
        method="Newton-CG",
        jac=True,
        hess=lambda weights: np.asarray(curvature(weights, *data)),
    )
    return -float(result.fun), time.process_time() - began


def _step(steps, key, alpha, beta, start):
    shares = jax.random.beta(key, alpha, beta, (DRAWS, *alpha.shape))
    whole = jnp.ones((DRAWS, len(start), 1))
    left = jnp.concatenate([whole, jnp.cumprod(1 - shares, axis=2)], axis=2)
    chains = jnp.concatenate([shares, whole], axis=2) * left

    def advance(now, _):
        later = jnp.einsum("li,lij->lj", now, chains)
        return later, later.mean(axis=0)

    return jax.lax.scan(advance, jnp.tile(start, (DRAWS, 1)), length=steps)[1]


def _span(span, allowed, key, alpha, beta, start):
    rates = jax.random.gamma(key, alpha, (DRAWS, *alpha.shape)) / beta * allowed
    generators = rates - jnp.eye(len(start)) * rates.sum(axis=2, keepdims=True)
    return (start @ expm(generators * span)).mean(axis=0, keepdims=True)


def forecaster(graph, horizon):
    """A compiled function from each user's alpha, beta and state to (users, horizons, states).

    In discrete time the graph is full, and the horizons are every step up to `horizon`.
    """
    one = partial(_span, horizon, graph.allowed) if graph.continuous else partial(_step, horizon)
    many, states = jax.jit(jax.vmap(one)), len(graph.states)

    def forecast(alpha, beta, state, seed):
        dense = np.ones((2, len(state), states, states - (not graph.continuous)))
        dense[:, :, *graph.edges.T] = alpha, beta
        keys = jax.random.split(jax.random.key(seed), len(state))
        return np.asarray(many(keys, *dense, np.eye(states)[state]))

    return forecast
