"""Features as known at `as_of`, and what the users table adds to the log."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.sections import END, PAYLOAD
from sojourn.history.histories import Histories
from sojourn.kernels.events.paths import last_known


def last_features(histories: Histories, first: float, as_of: float) -> dict[str, pa.Array]:
    """Each user's last value of each feature before `as_of`."""
    features = {}
    for name, values in histories.features.items():
        if name in PAYLOAD:
            continue
        rank = values
        if values.type == pa.string():
            encoded = values.dictionary_encode()
            rank = pc.rank(encoded.dictionary).cast(pa.float64()).take(encoded.indices)
        rank = rank.to_numpy(zero_copy_only=False, writable=True)
        rows = last_known(histories.offsets, histories.time, rank, first, as_of)
        features[name] = values.take(pa.array(rows, mask=rows < 0))
    return features


def with_users(histories: Histories, user_id: pa.Array, key: Keys) -> Histories:
    """With more users, who have no events."""
    keys = np.append(histories.key, key)
    order = np.argsort(keys, kind="stable")
    lengths = np.append(np.diff(histories.offsets), np.zeros(len(key), np.int64))[order]
    return replace(
        histories,
        user_id=pa.concat_arrays([histories.user_id, user_id]).take(order),
        key=keys[order],
        offsets=np.append(0, np.cumsum(lengths)),
    )


def join_profiles(
    histories: Histories, profiles: Histories, as_of: float
) -> tuple[Histories, dict[str, pa.Array], Floats, Ints]:
    """The log's users, and those who signed up before `as_of` and have no event.

    Also their features, their signups (infinite if unknown), and the table's rows as `trace_paths`
    counts them.
    """
    known, signup = profiles.time < as_of, np.full(len(profiles.key), np.inf)
    if END in profiles.features and len(signup):
        dates = profiles.features[END].to_numpy()
        signup = np.minimum.reduceat(
            np.where(known & (dates < as_of), dates, np.inf), profiles.offsets[:-1]
        )
    logged = profiles.among(histories.user_id)
    silent = np.flatnonzero(~logged & (signup < as_of))
    everyone = with_users(histories, profiles.user_id.take(silent), profiles.key[silent])
    match = pc.index_in(everyone.user_id, value_set=profiles.user_id)
    features = {
        name: it.take(match) for name, it in last_features(profiles, -np.inf, as_of).items()
    }
    unused = known & np.repeat(~logged & (signup >= as_of), np.diff(profiles.offsets))
    signup = np.append(signup, np.inf)[match.fill_null(-1).to_numpy()]
    return everyone, features, signup, np.array([known.sum(), unused.sum(), 0])
