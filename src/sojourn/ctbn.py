"""Continuous-time Bayesian networks. A network or a query is a JSON file's path, or its dict.

Each verb imports what it needs when it is called, so that `import sojourn` stays instant.
"""

from __future__ import annotations

import math
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal, get_args

from sojourn.core.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

    from sojourn.core.job_file import JobLike
    from sojourn.core.time import When

    Source = str | PathLike[str] | dict[str, Any]

Method = Literal["auto", "exact", "gibbs", "uniformization", "inversion"]
MAX_USERS = 5_000_000


def infer(
    query: Source,
    *,
    method: Method = "auto",
    chains: int = 4,
    sweeps: int | None = None,
    seed: int = 0,
    tolerance: float = 0.005,
    paths: int = 0,
) -> dict[str, Any]:
    """Marginals, expected statistics and `paths` posterior paths, given the query's evidence.

    A sampler that does not converge still answers: see `answer["diagnostics"]["converged"]`.
    """
    from sojourn.models.ctbn.exact_answer import answer_exactly, list_paths, suits_exact
    from sojourn.models.ctbn.query import MAX_PATH_ROWS, load_query

    if method not in get_args(Method):
        raise ConfigError(f"No method is {method!r}. Choose from {', '.join(get_args(Method))}.")
    if seed < 0 or not 0 <= paths <= MAX_PATH_ROWS:
        raise ConfigError(f"`seed` must be 0 or more, and `paths` from 0 to {MAX_PATH_ROWS:,}.")
    asked = load_query(_read(query))
    if method == "exact" or (method == "auto" and suits_exact(asked, paths)):
        return answer_exactly(asked, paths, seed)
    from sojourn.models.ctbn.gibbs.chains import infer_by_gibbs

    found = infer_by_gibbs(
        asked,
        sampler="gibbs" if method == "auto" else method,
        chains=chains,
        sweeps=sweeps,
        seed=seed,
        tolerance=tolerance,
        paths=paths,
    )
    answer = asked.answer(found.marginals, found.statistics) | {"diagnostics": found.diagnostics}
    return answer | ({"paths": list_paths(asked.network, found.paths)} if paths else {})


def simulate(network: Source, users: int, horizon: float, seed: int = 0) -> pa.Table:
    """Rows of (user, time, variable, state): each variable at time 0, and then every jump."""
    import numpy as np
    import pyarrow as pa

    from sojourn.models.ctbn import simulation
    from sojourn.models.ctbn.format import load_network
    from sojourn.storage.tables import text_column

    if not (1 <= users <= MAX_USERS and 0 <= horizon < math.inf and seed >= 0):
        raise ConfigError(
            f"`users` must be from 1 to {MAX_USERS:,}, and `horizon` and `seed` finite "
            "and 0 or more."
        )
    model = load_network(_read(network))
    paths = simulation.simulate(model, horizon, np.arange(users, dtype=np.uint64), seed)
    names, state = np.unique([s for it in model.variables for s in it.states], return_inverse=True)
    # Narrow codes, since there is one for each row.
    first, state = np.cumsum([0, *model.structure.size], dtype=np.int32), state.astype(np.int32)
    return pa.table(
        {
            "user": np.repeat(np.arange(users), np.diff(paths.offsets)),
            "time": paths.time,
            "variable": text_column(paths.variable, [it.name for it in model.variables]),
            "state": text_column(state[first[paths.variable] + paths.state], names.tolist()),
        }
    )


def learn(job: JobLike, events: object = None, *, as_of: When | None = None) -> dict[str, Any]:
    """The network of a job with several variables, or one seen at visits. Nothing is published."""
    from sojourn.core.job_file import load_job
    from sojourn.pipelines.fit import fit
    from sojourn.pipelines.summarize import summarize

    checked = load_job(job)
    if not checked.is_network:
        raise ConfigError('The job is no network. Add [variables], or observed = "visits".')
    in_memory = {} if events is None else {"input": events}
    learned = fit(summarize(checked, in_memory, as_of, apart=True))
    return learned.model.to_dict()


def draw(network: Source) -> str:
    """The graph, as the text of an SVG file."""
    from sojourn.models.ctbn.format import load_network
    from sojourn.report.network import draw_network

    return draw_network(load_network(_read(network)), standalone=True)


def _read(source: Source) -> Any:
    if not isinstance(source, str | PathLike):
        return source
    from sojourn.storage.files import read_json

    return read_json(fspath(source))
