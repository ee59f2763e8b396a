"""Each user's features as known at `as_of`, and what the users table adds to the log.

A *profile* is a user's rows in the job's `[users]` table, which give features and a signup date.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats, Keys
from sojourn.core.sections import END, PAYLOAD
from sojourn.history.histories import Histories
from sojourn.kernels.events.paths import last_known
from sojourn.sessions.tracing import RowTally


def last_features(histories: Histories, first: float, as_of: float) -> dict[str, pa.Array]:
    """Each user's last value of each feature from `first` up to `as_of`, or null.

    Of several values at one instant the greatest counts, so that the order of rows does not matter.
    """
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
    """The histories with these users added, who have no events. Users stay in order of key."""
    keys = np.append(histories.key, key)
    order = np.argsort(keys, kind="stable")
    lengths = np.append(np.diff(histories.offsets), np.zeros(len(key), np.int64))[order]
    return replace(
        histories,
        user_id=pa.concat_arrays([histories.user_id, user_id]).take(order),
        key=keys[order],
        offsets=np.append(0, np.cumsum(lengths)),
    )


class JoinedProfiles(NamedTuple):
    """The log together with the users table."""

    histories: Histories
    """The log's users, and those who signed up before `as_of` and have no event."""
    features: dict[str, pa.Array]
    """For each of those users, the features of the users table."""
    signup: Floats
    """The instant of each one's signup; infinite if unknown."""
    tally: RowTally
    """The rows of the users table."""


def join_profiles(histories: Histories, profiles: Histories, as_of: float) -> JoinedProfiles:
    """Join the log's `histories` with the users table's `profiles`, as known before `as_of`."""
    known = profiles.time < as_of
    signup = np.full(len(profiles.key), np.inf)
    if END in profiles.features and len(signup):
        dates = profiles.features[END].to_numpy()  # A users table keeps its signups under END.
        dates = np.where(known & (dates < as_of), dates, np.inf)
        signup = np.minimum.reduceat(dates, profiles.offsets[:-1])

    in_log = profiles.among(histories.user_id)
    silent = np.flatnonzero(~in_log & (signup < as_of))
    everyone = with_users(histories, profiles.user_id.take(silent), profiles.key[silent])
    ignored = known & np.repeat(~in_log & (signup >= as_of), np.diff(profiles.offsets))

    match = pc.index_in(everyone.user_id, value_set=profiles.user_id)
    features = {
        name: values.take(match) for name, values in last_features(profiles, -np.inf, as_of).items()
    }
    # A user with no profile gets the index -1, and so the appended infinity.
    signup = np.append(signup, np.inf)[match.fill_null(-1).to_numpy()]
    tally = RowTally(int(known.sum()), ignored=int(ignored.sum()))
    return JoinedProfiles(everyone, features, signup, tally)
