"""Dividing users into the groups of `[forecast].split`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Ints
from sojourn.core.errors import ConfigError
from sojourn.core.limits import MAX_GROUPS

Group = str | None
"""A value of the split column. None stands for a missing one, and for everyone with no split."""


def split_users(values: pa.Array | None, users: int) -> Iterator[tuple[Group, Ints]]:
    """Each group among some users, and the indices of its members, from each user's value."""
    if values is None:
        yield None, np.arange(users)
        return
    encoded = values.cast(pa.string()).dictionary_encode(null_encoding="encode")
    check_group_count(len(encoded.dictionary))
    codes = encoded.indices.to_numpy()
    for code, group in enumerate(encoded.dictionary.to_pylist()):
        yield group, np.flatnonzero(codes == code)


def check_group_count(count: int) -> None:
    """Refuse a split whose tables would be too large to read."""
    if count > MAX_GROUPS:
        raise ConfigError(
            f"[forecast].split has more than {MAX_GROUPS} different values. Name a coarser column."
        )
