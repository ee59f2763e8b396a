"""Whether a column of `[forecast].split` can be learned from, or gives away who has already left.

A user is in the group of their last value. If that value changed because they left, as a status
does, a model that knew it would conclude that the other users never leave.
"""

import numpy as np

from sojourn.core.arrays import Bools
from sojourn.core.statistics import Statistics
from sojourn.models.groups import group_codes

# A value gives it away if all but this share of its users are retained, or lost, and the others'
# share differs by at least so much, with enough users on both sides.
_EXCEPTIONS, _CONTRAST, _FEWEST_USERS = 0.01, 0.15, 30


def gives_away_leavers(sample: Statistics, column: str, retained: Bools, lately: int) -> bool:
    """Whether `column` marks those retained in the last `lately` periods, or the rest."""
    past = sample.sequences
    is_retained, is_established = retained[sample.state], np.ones(len(sample), np.bool_)
    if past is not None:
        periods_retained = np.append(0, np.cumsum(retained[past.states]))
        since = np.maximum(past.offsets[1:] - lately, past.offsets[:-1])
        is_retained = periods_retained[past.offsets[1:]] > periods_retained[since]
        is_established = np.diff(past.offsets) > lately
    groups, codes = group_codes(sample.features, [column], len(sample))
    users = np.bincount(codes, is_established, len(groups))
    kept = np.bincount(codes, is_established & is_retained, len(groups))
    others = users.sum() - users
    share, others_share = kept / np.maximum(users, 1), (kept.sum() - kept) / np.maximum(others, 1)
    is_pure = np.minimum(share, 1 - share) <= _EXCEPTIONS
    stands_out = np.abs(share - others_share) >= _CONTRAST
    return bool((is_pure & stands_out & (np.minimum(users, others) >= _FEWEST_USERS)).any())
