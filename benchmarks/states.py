"""The renewal family beside the paper's model and a multiclass LightGBM, on state logs.

Usage: python benchmarks/states.py [part of a log's name ...]
"""

import sys
import time

import lightgbm
import numpy as np
from states_data import EVERYONE, LOGS

from sojourn.core.graph import Graph
from sojourn.inference import fit
from sojourn.models.renewal.fit.fitting import fit_renewal

TRAINING_ROWS = 300_000


def renewal(past, graph, options, horizon):
    model = fit_renewal(past, graph, options, threads=1)
    assert model.converged
    return model.posterior(past).distribution(np.arange(1, horizon + 1))


def paper(past, graph, options, horizon):
    model = fit([lambda: past], graph, options.model_copy(update={"family": "mixture"}), threads=1)
    return model.posterior(past).distribution(np.arange(1, horizon + 1))


def boosted(past, graph, options, horizon):
    """The state at each step, learned from all earlier cut-offs and stopped on held-out users."""
    sequences, random = past.sequences, np.random.default_rng(0)
    describe = describer(past, len(graph.states), options.features)
    entries = random.integers(len(sequences.states), size=20 * TRAINING_ROWS)
    steps = random.integers(1, horizon + 1, size=len(entries))
    known = entries + steps < sequences.offsets[sequences.user[entries] + 1]
    pairs = random.permutation(np.unique((entries * (horizon + 1) + steps)[known]))
    entries, steps = np.divmod(pairs[:TRAINING_ROWS], horizon + 1)
    rows, labels = describe(entries, steps), sequences.states[entries + steps]
    held = sequences.user[entries] % 5 == 0
    settings = {
        "objective": "multiclass",
        "num_class": len(graph.states),
        "learning_rate": 0.08,
        "min_data_in_leaf": 50,
        "lambda_l2": 10,
        "feature_fraction": 0.7,
        "num_threads": 1,
        "verbose": -1,
    }
    trial = lightgbm.train(
        settings,
        lightgbm.Dataset(rows[~held], labels[~held]),
        400,
        [lightgbm.Dataset(rows[held], labels[held])],
        callbacks=[lightgbm.early_stopping(15, verbose=False)],
    )
    model = lightgbm.train(settings, lightgbm.Dataset(rows, labels), trial.best_iteration)
    last = sequences.offsets[1:] - 1
    ahead = [describe(last, np.full(len(last), step + 1)) for step in range(horizon)]
    return np.stack([model.predict(it, num_threads=1) for it in ahead], axis=1)


def describer(past, size, features):
    """LightGBM is told all that the renewal family is, anniversaries included."""
    sequences = past.sequences
    state, user, period = sequences.states.astype(int), sequences.user, sequences.period
    index, begin = np.arange(len(state)), sequences.offsets[user]
    moved = (index > begin) & (state != np.roll(state, 1))
    start = np.maximum.accumulate(np.where(moved | (index == begin), index, 0))
    flows = [moved, sequences.days, *(state == it for it in range(size))]
    totals = np.pad(np.cumsum(flows, axis=1, dtype=np.int32), ((0, 0), (1, 0)))
    codes = [np.unique(past.features[it].astype(str), return_inverse=True)[1] for it in features]

    def describe(entries, steps):
        now, spent = period[entries], entries - start[entries]
        began, cut, then = (sequences.clock.names(it) for it in (now - spent, now, now + steps))
        months = [(it - began).astype(int) / 30.4375 for it in (cut, then)]
        if sequences.clock.period == "month":
            months = [it.round() for it in months]
        columns = [
            state[entries],
            np.where(start[entries] > begin[entries], state[start[entries] - 1], -1),
            steps,
            spent,
            spent + steps,
            now - sequences.signup[user[entries]],
            months[0] % 12,
            months[1] % 12,
            months[1] // 1 - months[0] // 1,
            months[1] // 12 - months[0] // 12,
            cut.astype("M8[M]").astype(int) % 12,
            then.astype("M8[M]").astype(int) % 12,
            *(it[user[entries]] for it in codes),
        ]
        for window in 1, 4, 13, len(state):
            first = np.maximum(entries + 1 - window, begin[entries])
            columns += [*(totals[:, entries + 1] - totals[:, first]) / (entries + 1 - first)]
        return np.array(columns, np.float32).T

    return describe


def compare(snapshot, graph, options, horizon, cut, method):
    """Log loss per user and period, the error of the totals by state, and CPU seconds."""
    sequences, past = snapshot.sample(*EVERYONE).sequences, snapshot.at(cut).sample(*EVERYONE)
    users = sequences.first < cut
    entries = (sequences.offsets[:-1] + cut - sequences.first)[users, None] + np.arange(horizon)
    actual = np.eye(len(graph.states), dtype=bool)[sequences.states[entries]]
    began = time.process_time()
    forecast = method(past, graph, options, horizon)
    seconds = time.process_time() - began
    # The floor spares the paper's model an infinite loss on a move that it never saw.
    loss = -np.log(np.maximum(forecast[actual], 1e-6)).mean()
    return loss, np.abs((forecast - actual).sum(axis=0)).sum() / actual.sum(), seconds


def main(wanted):
    print("| Log | Horizon | Cut-offs | Paper | LightGBM | Renewal |\n" + "|---" * 6 + "|")
    for name, (load, horizon, cuts) in LOGS.items():
        if wanted and not any(it in name for it in wanted):
            continue
        snapshot, states, options = load()
        sample = snapshot.sample(*EVERYONE)
        graph = Graph(states, np.ones((len(states), len(states)), bool), continuous=False)
        end, cells = int(sample.sequences.end.max()), []
        renewal(sample[:50], graph, options, 1)  # Compiling is not timed.
        for method in paper, boosted, renewal:
            scores = [compare(snapshot, graph, options, horizon, end - it, method) for it in cuts]
            cells.append("{:.4f} / {:.3f} / {:.1f} s".format(*np.mean(scores, axis=0)))
        print(f"| {name} | {horizon} | {len(cuts)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
