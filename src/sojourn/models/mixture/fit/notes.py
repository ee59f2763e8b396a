"""Notes that tell a reader which parameters a fit left on a boundary, such as a rate of zero."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.graph import Graph
from sojourn.models.features import MIN_USERS, Encoding
from sojourn.models.mixture.fit.survey import Totals
from sojourn.models.mixture.layout import INTERCEPT, SCALE_LINE, Layout

_MAX_LISTED = 6


def describe_boundaries(
    layout: Layout, encoding: Encoding, totals: Totals, coefficients: Floats
) -> tuple[str, ...]:
    """Return a sentence for each kind of boundary that occurs. All segments have the same ones."""
    graph = layout.graph
    intercepts = coefficients[0, ..., INTERCEPT]
    seen = _seen(graph, totals)
    stays = np.eye(len(graph.states), dtype=bool)
    observed = seen.any(axis=1)
    ever_left = np.count_nonzero(seen & ~stays, axis=1) > 0
    must_leave = (not graph.continuous) & graph.allowed.any(axis=1) & ~graph.allowed.diagonal()

    def states(chosen: Bools) -> list[str]:
        return [repr(graph.states[state]) for state in np.flatnonzero(chosen)]

    def moves(pairs: Ints) -> list[str]:
        return [f"{graph.states[source]!r} to {graph.states[target]!r}" for source, target in pairs]

    kinds = {
        "Never left, so whoever is there is forecast to stay": states(~ever_left & ~must_leave),
        "Never left and not allowed to last, so each way out is taken as equally likely": states(
            must_leave & ~observed
        ),
        "Allowed but never seen, so forecast never to happen": moves(
            np.argwhere(graph.allowed & ~seen & ever_left[:, None])
        ),
        "Jumps by users who spent no time at risk of them were left out of the fit": moves(
            graph.edges[totals.instant > 0]
        ),
        f"Features left out, as fewer than {MIN_USERS} users differ or share any one value": [
            repr(feature.name) for feature in encoding.features if not feature.contrasts
        ],
    }
    if layout.family != "markov":
        solved = np.isfinite(intercepts[layout.block, layout.line]) & (totals.exposure > 0)
        log_spread = intercepts[layout.block, SCALE_LINE]
        kinds |= {
            "No spread between users, so fitted as in a plain Markov chain": moves(
                graph.edges[solved & np.isneginf(log_spread)]
            ),
            "Infinite spread, as each user makes the move always or never": moves(
                graph.edges[solved & np.isposinf(log_spread)]
            ),
        }
    return tuple(f"{kind}: {_listed(names)}." for kind, names in kinds.items() if names)


def _seen(graph: Graph, totals: Totals) -> Bools:
    """(states, states): the moves that were made, or that are the only one possible."""
    seen = np.zeros_like(graph.allowed)
    sources, targets = graph.edges.T
    seen[sources, targets] = totals.counts > 0
    if not graph.continuous:
        for source in np.flatnonzero(graph.allowed.any(axis=1)):
            # The last move has no edge: it was made if the edges before it all left something.
            outgoing = sources == source
            last = np.flatnonzero(graph.allowed[source])[-1]
            seen[source, last] = (totals.counts[outgoing] < totals.exposure[outgoing]).all()
    return seen


def _listed(names: list[str]) -> str:
    more = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {more:,} more" if more > 0 else "")
