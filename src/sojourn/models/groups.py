"""The groups of `[forecast].split`: users who share their values of the split's columns."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Array, Ints
from sojourn.core.errors import ConfigError
from sojourn.core.limits import MAX_GROUPS

Group = tuple[str | None, ...]
"""The value of each of the split's columns, as text. With no split, everyone is in the group ()."""


def group_codes(
    features: Mapping[str, Array | pa.Array], split: Sequence[str], users: int
) -> tuple[list[Group], Ints]:
    """The groups among some users, in order, and the index of each user's, from their features."""
    groups: list[Group] = [()]
    codes = np.zeros(users, np.int64)
    for column in split:
        encoded = _text(features[column]).dictionary_encode(null_encoding="encode")
        values = encoded.dictionary.to_pylist()
        pairs, codes = np.unique(codes * len(values) + encoded.indices.to_numpy(), False, True)
        check_group_count(len(pairs))
        groups = [(*groups[pair // len(values)], values[pair % len(values)]) for pair in pairs]
    ordered = in_order(groups)
    return ordered, np.array([ordered.index(group) for group in groups], np.int64)[codes]


def split_users(
    features: Mapping[str, Array | pa.Array], split: Sequence[str], users: int
) -> Iterator[tuple[Group, Ints]]:
    """Each group among some users, and the indices of its members.

    Groups come in the order of their first members, which the rows of the `users` table follow.
    """
    groups, codes = group_codes(features, split, users)
    first_members = np.unique(codes, return_index=True)[1]
    for code in np.argsort(first_members) if users else range(len(groups)):
        yield groups[code], np.flatnonzero(codes == code)


def in_order(groups: Sequence[Group]) -> list[Group]:
    """Sorted by their values, with a missing value last."""
    return sorted(groups, key=lambda group: [(value is None, value or "") for value in group])


def group_name(group: Group) -> str | None:
    """What tables and plans call a group: its one value, or its values with " / " between."""
    return group[0] if len(group) == 1 else " / ".join(value or "" for value in group)


def check_group_count(count: int) -> None:
    """Refuse a split whose tables would be too large to read."""
    if count > MAX_GROUPS:
        raise ConfigError(
            f"[forecast].split has more than {MAX_GROUPS} different values. Name a coarser column."
        )


def _text(values: Array | pa.Array) -> pa.Array:
    if isinstance(values, np.ndarray):
        kind = pa.string() if values.dtype == object else None
        values = pa.array(values, kind, from_pandas=True)
    return values.cast(pa.string())
