"""Continuous-time Bayesian networks: query, simulate, learn and draw them.

A network or a query is given as the path of a JSON file, or as that file's content in a dict. Each
function imports what it needs when it is called, so that `import sojourn` stays instant.
"""

from __future__ import annotations

import math
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal, get_args

from sojourn.core.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

    from sojourn.core.time import When
    from sojourn.storage.job_file import JobLike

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
    """Find marginals, expected statistics and posterior paths, given a query's evidence.

    - `query`: a network, with a length of time `T`, and optionally `evidence` and the `times` at
      which marginals are wanted.
    - `method`: "exact", or Gibbs sampling by "uniformization" or "inversion". "gibbs" tries both
      samplers and keeps the faster. "auto" is "exact" if that is cheap, and otherwise "gibbs".
    - `chains`: how many Gibbs chains to run.
    - `sweeps`: how many sweeps each chain keeps after its warm-up. By default chains run until they
      converge, up to a cap.
    - `seed`: fixes every random draw.
    - `tolerance`: the standard error that each sampled marginal must reach, unless `sweeps` is
      given.
    - `paths`: how many whole paths to draw from the posterior.

    The answer has `marginals`, `statistics` and `diagnostics`, `log_evidence` if it is exact, and
    `paths` if any were asked for. A sampler that does not converge still answers: see
    `answer["diagnostics"]["converged"]`.
    """
    from sojourn.models.ctbn.exact_answer import answer_exactly, list_paths, suits_exact
    from sojourn.models.ctbn.query import MAX_PATH_ROWS, load_query

    if method not in get_args(Method):
        raise ConfigError(f"No method is {method!r}. Choose from {', '.join(get_args(Method))}.")
    if seed < 0 or not 0 <= paths <= MAX_PATH_ROWS:
        raise ConfigError(f"`seed` must be 0 or more, and `paths` from 0 to {MAX_PATH_ROWS:,}.")
    parsed = load_query(_read(query))
    if method == "exact" or (method == "auto" and suits_exact(parsed, paths)):
        return answer_exactly(parsed, paths, seed)
    from sojourn.models.ctbn.gibbs.chains import infer_by_gibbs

    sampled = infer_by_gibbs(
        parsed,
        sampler="gibbs" if method == "auto" else method,
        chains=chains,
        sweeps=sweeps,
        seed=seed,
        tolerance=tolerance,
        paths=paths,
    )
    answer = parsed.answer(sampled.marginals, sampled.statistics)
    answer["diagnostics"] = sampled.diagnostics
    if paths:
        answer["paths"] = list_paths(parsed.network, sampled.paths)
    return answer


def simulate(network: Source, users: int, horizon: float, seed: int = 0) -> pa.Table:
    """Draw whole paths from a network, as a table of `user`, `time`, `variable` and `state`.

    - `network`: a network, or a query whose evidence is then ignored.
    - `users`: how many paths to draw. Users are numbered from 0.
    - `horizon`: how long each path is, in the rates' unit of time.
    - `seed`: fixes every random draw.

    Each user has a row for each variable at time 0, and then a row for each jump.
    """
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
    all_states = [state for variable in model.variables for state in variable.states]
    names, name_codes = np.unique(all_states, return_inverse=True)
    # Narrow codes, since there is one for each row.
    first_state = np.cumsum([0, *model.structure.size], dtype=np.int32)
    state_codes = name_codes.astype(np.int32)[first_state[paths.variable] + paths.state]
    return pa.table(
        {
            "user": np.repeat(np.arange(users), np.diff(paths.offsets)),
            "time": paths.time,
            "variable": text_column(
                paths.variable, [variable.name for variable in model.variables]
            ),
            "state": text_column(state_codes, names.tolist()),
        }
    )


def learn(job: JobLike, events: object = None, *, as_of: When | None = None) -> dict[str, Any]:
    """Learn the network of a job that has several variables, or one that is seen only at visits.

    - `job`: the job, in any form that `sojourn.run` takes.
    - `events`: a table in memory, to read in place of the job's input.
    - `as_of`: use only the rows before this time.

    The result is the network as a dict, which the other functions here take. Nothing is published.
    """
    from sojourn.pipelines.fit import fit
    from sojourn.pipelines.summarize import summarize
    from sojourn.storage.job_file import load_job

    checked = load_job(job)
    if not checked.is_network:
        raise ConfigError('The job is no network. Add [variables], or observed = "visits".')
    in_memory = {} if events is None else {"input": events}
    learned = fit(summarize(checked, in_memory, as_of, apart=True))
    return learned.model.to_dict()


def draw(network: Source) -> str:
    """Draw the graph of `network`, with an arrow from each parent, as the text of an SVG file."""
    from sojourn.models.ctbn.format import load_network
    from sojourn.report.network import draw_network

    return draw_network(load_network(_read(network)), standalone=True)


def _read(source: Source) -> Any:
    if not isinstance(source, str | PathLike):
        return source
    from sojourn.storage.files import read_json

    return read_json(fspath(source))
