"""Fitting the renewal family: the likelihood is a product of one small regression per stick."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from sojourn.core.arrays import Ints
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.inference.passes import run_in_parallel
from sojourn.models.features import Encoding
from sojourn.models.interface import sequences_of
from sojourn.models.renewal.fit.dating import date_spells
from sojourn.models.renewal.fit.rows import draw_rows
from sojourn.models.renewal.fit.sticks import StickFit, fit_stick
from sojourn.models.renewal.model import RenewalModel
from sojourn.models.renewal.moves import Moves
from sojourn.models.renewal.terms import UNDATED, WATCHED, Stick, Terms
from sojourn.models.training import Training

# With fewer of either outcome, a stick keeps its pooled rate.
_FEWEST_EVENTS = 5
_ROWS, _FEWEST_ROWS, _ROWS_PER_EVENT = 60_000, 600, 50
_NAMED_MOVES = 6


def fit_training(
    training: Training, options: ModelOptions, start: RenewalModel | None
) -> RenewalModel:
    """The registry's way into `fit_renewal`, with a small chance of each move not yet seen."""
    return fit_renewal(
        training.sample, training.possible, options, threads=training.threads, start=start
    )


def fit_renewal(
    sample: Statistics,
    graph: Graph,
    options: ModelOptions,
    *,
    threads: int | None = None,
    start: RenewalModel | None = None,
) -> RenewalModel:
    """Fit to users with sequences. `start`, a fit at another cut-off, only saves time."""
    if graph.continuous:
        raise ConfigError('family = "renewal" needs periods. In continuous time use "mixture".')
    if not len(sample):
        raise DataError("There are no users to fit a model to. Summarize some events first.")
    sequences = sequences_of(sample, options.period)
    terms = Terms.learn(sequences, Encoding.learn(sample, options.features))
    moves, counts = date_spells(Moves.of(sample, terms)), sample.counts.sum(axis=0, dtype=np.int64)
    sticks = list(_pooled_sticks(graph, counts))
    outcomes = [(counts[it.source, it.target], counts[it.source, it.rivals].sum()) for it in sticks]
    events = np.array([min(it) for it in outcomes])
    budgets = _ROWS * np.sqrt(events) / max(np.sqrt(events).sum(), 1)
    budgets = np.maximum(np.minimum(budgets, _ROWS_PER_EVENT * events), _FEWEST_ROWS)
    earlier = {(it.source, it.target, it.rivals): it for it in start.sticks} if start else {}
    by_source = [np.flatnonzero(moves.source == source) for source in range(len(counts))]
    # Most sticks come after staying, and would otherwise each pass over all the stays again.
    leaving = [it[moves.target[it] != source] for source, it in enumerate(by_source)]

    def fit(index: int) -> StickFit:
        stick, (taken, passed) = sticks[index], outcomes[index]
        if events[index] < _FEWEST_EVENTS:
            value = taken * math.log(stick.rate) + passed * math.log1p(-stick.rate)
            return StickFit(stick, value, True)
        faced = np.isin(np.arange(len(counts)), (stick.target, *stick.rivals))
        entries = (by_source if faced[stick.source] else leaving)[stick.source]
        entries = entries[faced[moves.target[entries]]]
        random = np.random.default_rng([options.seed, stick.source, stick.target])
        outcome = moves.target[entries] == stick.target
        rows = draw_rows(moves, entries, outcome, int(budgets[index]), random)
        if rows.tally[UNDATED].any():
            stick = stick.model_copy(update={"spikes": (UNDATED,)})
        return fit_stick(
            moves, stick, rows, earlier.get((stick.source, stick.target, stick.rivals))
        )

    fits = run_in_parallel([partial(fit, index) for index in range(len(sticks))], threads)
    return RenewalModel(
        graph,
        moves.terms,
        tuple(it.stick for it in fits),
        float(sum(it.log_likelihood for it in fits)),
        all(it.converged for it in fits),
        tuple(_notes(graph, moves.terms, counts, fits)),
    )


def _pooled_sticks(graph: Graph, counts: Ints) -> Iterator[Stick]:
    """Commonest target first: then one regression says when users leave, and small ones whither."""
    for source, row in enumerate(counts):
        allowed = np.flatnonzero(graph.allowed[source]).tolist()
        order = sorted(allowed, key=lambda it: (-row[it], it != source))
        for rank, target in enumerate(order[:-1]):
            rivals = tuple(order[rank + 1 :])
            # One imagined move: half of it stays, if staying is possible, and the rest is shared.
            prior = 0.5 if target == source else 1 / (1 + len(rivals))
            rate = float((row[target] + prior) / (row[target] + row[list(rivals)].sum() + 1))
            yield Stick(
                source=source,
                target=target,
                rivals=rivals,
                rate=rate,
                watched=tuple(dict.fromkeys((source, target, *rivals, *order)))[:WATCHED],
                coefficients={"intercept": (math.log(rate / (1 - rate)),)},
            )


def _notes(graph: Graph, terms: Terms, counts: Ints, fits: list[StickFit]) -> Iterator[str]:
    states = graph.states
    if terms.undated is not None:
        yield "Spells in the log's first period seem to have begun earlier, so they are undated."
    for source, name in enumerate(states):
        spikes = {spike for it in fits if it.stick.source == source for spike in it.stick.spikes}
        if spikes := spikes - {UNDATED}:
            times = ", ".join(map(str, sorted(spikes)))
            yield f"Moves out of {name!r} stand out when the periods spent in it reach {times}."
    unseen = np.argwhere(graph.allowed & (counts == 0) & (graph.allowed.sum(axis=1) > 1)[:, None])
    if len(unseen):
        named = [f"{states[source]!r} to {states[target]!r}" for source, target in unseen]
        more = f" and {len(named) - _NAMED_MOVES} more" * (len(named) > _NAMED_MOVES)
        yield f"Never seen, and given a small probability: {', '.join(named[:_NAMED_MOVES])}{more}."
    for stick in (it.stick for it in fits if not it.converged):
        yield f"The fit of {states[stick.source]!r} to {states[stick.target]!r} did not converge."
