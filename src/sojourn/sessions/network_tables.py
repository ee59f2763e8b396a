"""The tables that only a network's job has."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sojourn.models.ctbn.network import Network
from sojourn.sessions.derive import Derived
from sojourn.storage.tables import text_column

_CHUNK_CELLS = 2_000_000


def conditional_statistics(derived: Derived) -> Iterator[pa.Table]:
    """Each user's jumps and time under each configuration of the parents that the job declares.

    A row whose `target` is its `source` holds the time, and others counts. Zeros are left out.
    """
    declared = derived.spec.declared
    network = Network.of(declared, [it.parents or () for it in declared])
    names = cell_names(network)
    stays = np.array(names["source"]) == np.array(names["target"])
    for users in derived.partitions(most=1 + _CHUNK_CELLS // len(stays)):
        assert users.statistics.observations
        tallies = network.tally(users.statistics.observations, each=True)
        user, cell = np.nonzero(tallies)
        yield pa.table(
            {"user_id": text_column(user, users.user_id)}
            | {
                column: pa.array(values).dictionary_encode().take(cell)
                for column, values in names.items()
            }
            | {
                "counts": (tallies[user, cell] * ~stays[cell]).astype(np.int64),
                "exposure": tallies[user, cell] * stays[cell],
            }
        )


def cell_names(network: Network) -> dict[str, list[str]]:
    rows = []
    for index, variable in enumerate(network.variables):
        parents = [network.variables[parent].name for parent in variable.parents]
        for states in network.given(index):
            given = ", ".join(
                f"{name}={state}" for name, state in zip(parents, states, strict=True)
            )
            rows += [(variable.name, given, a, b) for a in variable.states for b in variable.states]
    columns = "variable", "given", "source", "target"
    return dict(zip(columns, map(list, zip(*rows, strict=True)), strict=True))
