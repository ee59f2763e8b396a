"""Answering a query with Gibbs chains that run side by side until they agree.

The *quantities* that a chain averages are the statistics of each cell, and then the marginals.
*Work* is counted in multiplications, since a limit on time would not be reproducible.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from sojourn.core import progress
from sojourn.core.arrays import Floats, Ints
from sojourn.core.errors import ConfigError
from sojourn.core.observations import Observations, join_observations
from sojourn.inference.passes import run_in_parallel
from sojourn.kernels.ctbn.gibbs.blanket import Path, Workspace
from sojourn.kernels.ctbn.gibbs.sweeps import Posterior, run_batches
from sojourn.models.ctbn.gibbs.diagnostics import MAX_R_HAT, MIN_ESS, Batches, Estimates, estimate
from sojourn.models.ctbn.gibbs.sampler import FIRST_JUMPS, posterior_of
from sojourn.models.ctbn.gibbs.starts import find_starts
from sojourn.models.ctbn.gibbs.workspace import blank_paths, with_workspace
from sojourn.models.ctbn.query import LONG_WORK, Query

Sampler = Literal["gibbs", "uniformization", "inversion"]

WARMUP = 1000
MAX_SWEEPS = 2**22
MAX_WORK = 6e10
"""The work after which a chain stops, converged or not: a minute or so."""
MAX_CHAINS = 1_000
_REFUSED_WORK = 15 * MAX_WORK
"""A request that would take one chain more work than this is refused."""
_BATCHES = 64
_FEWEST_BATCHES = 8
_MAX_SUMS = 2**24
"""The most sums, over all chains and batches. They double later, and `estimate` makes copies."""
_PILOT_SWEEPS = 128
"""How long each sampler is tried for, to choose between them."""
_FIRST_SWEEPS = 16 * _BATCHES
"""How long chains run before convergence is first checked."""


class Sampled(NamedTuple):
    """The chains' estimates, their diagnostics, and any posterior paths that were asked for."""

    marginals: list[Floats]
    """For each variable, its (times, states) chances."""
    statistics: Floats
    """(cells,) the expected counts and exposure."""
    diagnostics: dict[str, Any]
    paths: Observations


@dataclass
class _Chain:
    """One chain, which can be advanced a few batches at a time."""

    posterior: Posterior
    query: Query
    current: Observations
    random: np.uint64
    """The state of its random stream."""
    jumps: int = FIRST_JUMPS
    """How many jumps of each variable its workspace holds."""
    work: float = 0.0

    def run(self, sweeps: Ints, invert: bool, shown: bool = False) -> tuple[Floats, Floats]:
        """Run batches of `sweeps` sweeps each, and return their sums and squares as in `Batches`.

        If `shown`, each batch counts towards progress.
        """
        sums = np.zeros((len(sweeps), self.query.quantities))
        squares = []
        for batches in np.array_split(np.arange(len(sweeps)), len(sweeps) if shown else 1):
            attempt = partial(self._attempt, sweeps[batches], invert)
            while True:
                result = with_workspace(self.posterior.blocks, self.jumps, attempt)
                if result is not None:
                    break
                self.jumps *= 2
            sums[batches], batch_squares = result
            squares.append(batch_squares)
            if shown:
                progress.advance(int(sweeps[batches].sum()))
        return sums, np.sum(squares, axis=0)

    def _attempt(
        self, sweeps: Ints, invert: bool, path: Path, workspace: Workspace
    ) -> tuple[Floats, Floats] | None:
        """The sums and squares; or None, leaving the chain as it was, if the path does not fit."""
        path.random[0] = self.random
        times = self.query.times.astype(float)
        out = blank_paths(self.current.end, path.time.size)
        sums = np.zeros((len(sweeps), self.query.quantities))
        squares = np.zeros(self.query.quantities)
        if not run_batches(
            self.posterior, times, sweeps, invert, self.current, path, workspace, out, sums, squares
        ):
            return None
        self.current = out.select(slice(1))
        self.random = path.random[0]
        self.work += workspace.work[0]
        return sums, squares


class Chains:
    """Chains at dispersed starts. Each has its own random stream, so threads change nothing."""

    def __init__(self, query: Query, count: int, seed: int, threads: int | None = None) -> None:
        key = np.random.SeedSequence(seed % 2**64).generate_state(2 * count, np.uint64)
        posterior = posterior_of(query.network, query.evidence)
        starts = zip(find_starts(query, key[::2].astype(np.uint64), seed), key[1::2], strict=True)
        self._chains = [_Chain(posterior, query, start, random) for start, random in starts]
        self._threads = threads

    @property
    def work(self) -> float:
        """The most work that any one chain has done."""
        return max(chain.work for chain in self._chains)

    def sweep_work(self, sampler: Sampler) -> float:
        """The work of one sweep, tried on a copy of a chain so that it changes no result."""
        trial = replace(self._chains[0], work=0.0)
        trial.run(np.ones(1, np.int64), sampler == "inversion")
        return trial.work

    @property
    def paths(self) -> Observations:
        """The current path of each chain."""
        return join_observations([chain.current for chain in self._chains])

    def run(self, sampler: Sampler, sweeps: int, batches: int = 1, step: str = "") -> Batches:
        """Advance each chain by `sweeps` sweeps, whose quantities are summed in `batches` batches.

        Progress is shown under the name `step`, if there is one and the work is long.
        """
        total = sweeps * len(self._chains)
        shown = bool(step) and self.sweep_work(sampler) * total > LONG_WORK
        if shown:
            progress.begin(step, total)
        batches = min(batches, sweeps)
        lengths = np.diff(np.arange(batches + 1) * sweeps // batches)
        tasks = [
            partial(chain.run, lengths, sampler == "inversion", shown) for chain in self._chains
        ]
        sums, squares = zip(*run_in_parallel(tasks, self._threads), strict=True)
        return Batches(lengths, np.stack(sums), np.sum(squares, axis=0))


def infer_by_gibbs(
    query: Query,
    *,
    sampler: Sampler = "gibbs",
    chains: int = 4,
    sweeps: int | None = None,
    seed: int = 0,
    tolerance: float = 0.005,
    threads: int | None = None,
    paths: int = 0,
) -> Sampled:
    """Answer a query by Gibbs sampling. The options are those of `sojourn.ctbn.infer`.

    Each chain keeps `sweeps` sweeps after its warm-up, or as many as it takes to converge, up to a
    cap. `tolerance` bounds the standard error of each marginal, and applies only without `sweeps`.
    The number of `threads` changes no result.
    """
    if chains < 1 or (sweeps is not None and sweeps < 1) or paths < 0 or not tolerance > 0:
        raise ConfigError("Chains, sweeps and tolerance must be above 0, and paths 0 or more.")
    if chains > MAX_CHAINS or (sweeps or 0) > 100 * MAX_SWEEPS:
        raise ConfigError(f"Ask for at most {MAX_CHAINS:,} chains and {100 * MAX_SWEEPS:,} sweeps.")
    batch_count = _batch_count(query, chains)
    group = Chains(query, chains, seed, threads)
    warmup = max(WARMUP, (sweeps or 0) // 10)
    if group.sweep_work(sampler) * 2 * WARMUP > _REFUSED_WORK:
        raise ConfigError(
            "Even the shortest chain would take too long: the rates are too fast for T. Check "
            "that rates and times have the same unit, or shorten T."
        )
    piloted = 0
    if sampler == "gibbs":
        sampler = _faster(group, batch_count)
        piloted = 2 * _PILOT_SWEEPS
    group.run(sampler, warmup - piloted, batch_count, "Warming up")

    cells = len(query.network.rates)
    batches = group.run(
        sampler, sweeps or _FIRST_SWEEPS // batch_count * batch_count, batch_count, "Sampling"
    )
    while True:
        estimates = estimate(batches)
        kept = int(batches.sweeps.sum())
        converged = estimates.r_hat.max() <= MAX_R_HAT and estimates.ess.min() >= MIN_ESS
        if not sweeps:
            converged &= estimates.error[cells:].max(initial=0) <= tolerance
        if sweeps or converged or kept >= MAX_SWEEPS or group.work >= MAX_WORK:
            break
        if len(batches.sweeps) == 2 * batch_count:
            batches = batches.paired()
        more = batch_count // 4
        step = f"Sampling on from {kept:,} sweeps, whose ESS is {estimates.ess.min():,.0f}"
        batches = batches.followed_by(group.run(sampler, more * int(batches.sweeps[0]), more, step))

    diagnostics = {
        "converged": bool(converged),
        "sampler": sampler,
        "chains": chains,
        "sweeps": kept,
        "warmup": warmup,
        "capped": not (sweeps or converged),
        "tolerance": None if sweeps else tolerance,
        **_worst(query, estimates),
    }
    # Paths are as far apart as the slowest quantity needs to forget.
    gap = int(np.ceil(min(chains * kept / estimates.ess.min(), kept)))
    query.check_paths(paths, estimates.mean[:cells])
    most = chains * (1 + int(_REFUSED_WORK * (warmup + kept) / gap / max(group.work, 1)))
    if paths > most:
        raise ConfigError(
            f"Paths must be {gap:,} sweeps apart, so {paths:,} would take too long. "
            f"Ask for at most {most:,}."
        )
    drawn = [group.paths]
    if paths > chains and group.sweep_work(sampler) * gap * paths > LONG_WORK:
        progress.begin("Drawing paths")
    while len(drawn) * chains < paths:
        group.run(sampler, gap)
        drawn.append(group.paths)
    marginals = split_marginals(query, estimates.mean)
    all_paths = join_observations(drawn)
    return Sampled(marginals, estimates.mean[:cells], diagnostics, all_paths.select(slice(paths)))


def split_marginals(query: Query, quantities: Floats) -> list[Floats]:
    """Take each variable's (..., times, states) marginals out of (..., quantities)."""
    size = query.network.structure.size
    times = len(query.times)
    parts = np.split(quantities[..., len(query.network.rates) :], times * np.cumsum(size)[:-1], -1)
    return [
        part.reshape(*part.shape[:-1], times, states)
        for part, states in zip(parts, size, strict=True)
    ]


def _batch_count(query: Query, chains: int) -> int:
    """How many batches to begin with: fewer if their sums would not fit in memory."""
    quantities = query.quantities
    count = min(_BATCHES, _MAX_SUMS // (chains * quantities))
    if count < _FEWEST_BATCHES:
        raise ConfigError(
            f"{chains:,} chains of {quantities:,} statistics and marginals do not fit in memory. "
            f"Ask for at most {_MAX_SUMS // (_FEWEST_BATCHES * quantities):,} chains."
        )
    # Batches are added a quarter at a time, and merged in pairs.
    return count - count % 4


def _faster(group: Chains, batches: int) -> Sampler:
    """The sampler that gives more effective samples for its work, in a short trial of each."""

    def speed(sampler: Sampler) -> float:
        before = group.work
        ess = estimate(group.run(sampler, _PILOT_SWEEPS, batches, f"Trying {sampler}")).ess.min()
        return ess / max(group.work - before, 1)

    return "inversion" if speed("inversion") > speed("uniformization") else "uniformization"


def _worst(query: Query, estimates: Estimates) -> dict[str, Any]:
    """The worst value of each diagnostic, and which quantity has it."""
    cells = len(query.network.rates)
    errors = estimates.error[cells:]
    return {
        "r_hat": float(estimates.r_hat.max()),
        "ess": float(estimates.ess.min()),
        "monte_carlo_error": float(errors.max(initial=0)),
        "worst": {
            "r_hat": _describe(query, int(estimates.r_hat.argmax())),
            "ess": _describe(query, int(estimates.ess.argmin())),
            "monte_carlo_error": (
                _describe(query, cells + int(errors.argmax())) if len(errors) else None
            ),
        },
    }


def _describe(query: Query, quantity: int) -> str:
    """A quantity in words, given its index."""
    network = query.network
    size, start, _ = query.network.structure
    marginal = quantity >= start[-1]
    if marginal:
        start = start[-1] + len(query.times) * (np.cumsum(size) - size)
    index = int(np.searchsorted(start, quantity, side="right")) - 1
    name = network.variables[index].name
    states = network.variables[index].states
    row, state = divmod(quantity - int(start[index]), len(states))
    if marginal:
        return f"the chance that {name} is {states[state]!r} at time {query.times[row]:g}"
    configuration, source = divmod(row, len(states))
    parents = [network.variables[parent].name for parent in network.variables[index].parents]
    pairs = zip(parents, list(network.given(index))[configuration], strict=True)
    given = "".join(f", while {parent} is {parent_state!r}" for parent, parent_state in pairs)
    if source == state:
        return f"the time that {name} spends in {states[state]!r}{given}"
    return f"the jumps of {name} from {states[source]!r} to {states[state]!r}{given}"
