"""The peers of `states.py`. Each gives (users, horizon, states) chances from users' sequences."""

import numpy as np

TRAINING_ROWS = 200_000
# Each time in a state is drawn to the state's pooled rates by this many imagined periods.
IMAGINED_PERIODS = 10


def kaplan_meier(past, size, horizon):
    """Transition rates by time in the state, which for one spell is the Kaplan-Meier curve."""
    sequences = past.sequences
    state, last = sequences.states.astype(int), sequences.offsets[1:] - 1
    index = np.arange(len(state))
    begins = (index == sequences.offsets[sequences.user]) | (state != np.roll(state, 1))
    spent = index - np.maximum.accumulate(np.where(begins, index, 0))
    moves = np.delete(index, last)
    counts = np.zeros((size, spent.max() + horizon + 1, size))
    np.add.at(counts, (state[moves], spent[moves], state[moves + 1]), 1)
    pooled = counts.sum(axis=1, keepdims=True) + 0.5 / size
    rates = counts + IMAGINED_PERIODS * pooled / pooled.sum(axis=2, keepdims=True)
    rates /= rates.sum(axis=2, keepdims=True)
    staying = np.einsum("sds->sd", rates)
    leaving = rates * (1 - np.eye(size))[:, None]

    # Backwards in the horizon: where a user will be, by their state and time in it now.
    ahead, forecasts = np.broadcast_to(np.eye(size)[:, None], rates.shape), []
    for _ in range(horizon):
        ahead = staying[:, :, None] * np.roll(ahead, -1, axis=1) + leaving @ ahead[:, 0]
        forecasts.append(ahead[state[last], spent[last]])
    return np.stack(forecasts, axis=1)


def boosted(past, size, horizon):
    """The state at each step, learned from all earlier cut-offs and stopped on held-out users."""
    import lightgbm

    sequences, random = past.sequences, np.random.default_rng(0)
    describe = describer(past, size)
    entries = random.integers(len(sequences.states), size=4 * TRAINING_ROWS)
    steps = random.integers(1, horizon + 1, size=len(entries))
    known = entries + steps < sequences.offsets[sequences.user[entries] + 1]
    pairs = random.permutation(np.unique((entries * (horizon + 1) + steps)[known]))
    entries, steps = np.divmod(pairs[:TRAINING_ROWS], horizon + 1)
    rows, labels = describe(entries, steps), sequences.states[entries + steps]
    held = sequences.user[entries] % 5 == 0
    settings = {
        "learning_rate": 0.1,
        "min_data_in_leaf": 50,
        "lambda_l2": 10,
        "feature_fraction": 0.7,
        "num_threads": 1,
        "verbose": -1,
    }
    if size == 2:
        settings |= {"objective": "binary"}
    else:
        settings |= {"objective": "multiclass", "num_class": size}
    trial = lightgbm.train(
        settings,
        lightgbm.Dataset(rows[~held], labels[~held]),
        300,
        [lightgbm.Dataset(rows[held], labels[held])],
        callbacks=[lightgbm.early_stopping(10, verbose=False)],
    )
    model = lightgbm.train(settings, lightgbm.Dataset(rows, labels), trial.best_iteration)
    last = sequences.offsets[1:] - 1
    ahead = [describe(last, np.full(len(last), step + 1)) for step in range(horizon)]
    chances = np.stack([model.predict(step, num_threads=1) for step in ahead], axis=1)
    return np.stack([1 - chances, chances], axis=2) if size == 2 else chances


def describer(past, size):
    """LightGBM is told all that the renewal family is, anniversaries included."""
    sequences = past.sequences
    state, user, period = sequences.states.astype(int), sequences.user, sequences.period
    index, begin = np.arange(len(state)), sequences.offsets[user]
    moved = (index > begin) & (state != np.roll(state, 1))
    start = np.maximum.accumulate(np.where(moved | (index == begin), index, 0))
    flows = [moved, sequences.days, *(state == each for each in range(size))]
    totals = np.pad(np.cumsum(flows, axis=1, dtype=np.int32), ((0, 0), (1, 0)))
    codes = [
        np.unique(past.features[name].astype(str), return_inverse=True)[1] for name in past.features
    ]

    def describe(entries, steps):
        now, spent = period[entries], entries - start[entries]
        began, cut, then = (sequences.clock.names(when) for when in (now - spent, now, now + steps))
        months = [(day - began).astype(int) / 30.4375 for day in (cut, then)]
        if sequences.clock.period == "month":
            months = [count.round() for count in months]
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
            *(code[user[entries]] for code in codes),
        ]
        for window in 1, 4, 13, len(state):
            first = np.maximum(entries + 1 - window, begin[entries])
            columns += [*(totals[:, entries + 1] - totals[:, first]) / (entries + 1 - first)]
        return np.array(columns, np.float32).T

    return describe
