"""The `conditional_statistics` table, which summarize writes only for a network.

A *cell* is one variable, one configuration of its parents' states, a source state and a target.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pyarrow as pa

from sojourn.models.ctbn.network import Network
from sojourn.sessions.derive import SessionizedBucket
from sojourn.storage.tables import text_column

_CHUNK_CELLS = 2_000_000


def conditional_statistics(derived: SessionizedBucket) -> Iterator[pa.Table]:
    """Each user's jumps and time under each configuration of the parents that the job declares.

    A row whose `target` is its `source` holds the time in that state, and any other row holds a
    count of jumps. Zeros are left out.
    """
    declared = derived.spec.declared
    network = Network.of(declared, [variable.parents or () for variable in declared])
    names = cell_names(network)
    is_stay = np.array(names["source"]) == np.array(names["target"])
    for users in derived.partitions(most=1 + _CHUNK_CELLS // len(is_stay)):
        assert users.statistics.observations
        tallies = network.tally(users.statistics.observations, each=True)
        user, cell = np.nonzero(tallies)
        columns = {"user_id": text_column(user, users.user_id)}
        for column, values in names.items():
            columns[column] = pa.array(values).dictionary_encode().take(cell)
        tally = tallies[user, cell]
        columns["counts"] = np.where(is_stay[cell], 0, tally).astype(np.int64)
        columns["exposure"] = np.where(is_stay[cell], tally, 0.0)
        yield pa.table(columns)


def cell_names(network: Network) -> dict[str, list[str]]:
    """The text columns that name each cell, in the order of `Network.tally`."""
    columns: dict[str, list[str]] = {"variable": [], "given": [], "source": [], "target": []}
    for index, variable in enumerate(network.variables):
        parents = [network.variables[parent].name for parent in variable.parents]
        for states in network.given(index):
            given = ", ".join(
                f"{name}={state}" for name, state in zip(parents, states, strict=True)
            )
            for source, target in product(variable.states, repeat=2):
                columns["variable"].append(variable.name)
                columns["given"].append(given)
                columns["source"].append(source)
                columns["target"].append(target)
    return columns
