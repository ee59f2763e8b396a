"""Answering a query with Gibbs chains that run side by side until they agree."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from sojourn.core import progress
from sojourn.core.arrays import Floats, Ints
from sojourn.core.errors import ConfigError
from sojourn.core.observations import Observations, join_observations
from sojourn.inference.passes import side_by_side
from sojourn.kernels.ctbn.gibbs.blanket import Path, Room
from sojourn.kernels.ctbn.gibbs.sweeps import Posterior, run_batches
from sojourn.models.ctbn.gibbs.diagnostics import MAX_R_HAT, MIN_ESS, Batches, Estimates, estimate
from sojourn.models.ctbn.gibbs.sampler import FIRST_JUMPS, posterior_of
from sojourn.models.ctbn.gibbs.starts import find_starts
from sojourn.models.ctbn.gibbs.workspace import blank_paths, in_room
from sojourn.models.ctbn.query import LONG_WORK, Query

Sampler = Literal["gibbs", "uniformization", "inversion"]

WARMUP = 1000
MAX_SWEEPS = 2**22
MAX_WORK = 6e10
"""Multiplications by one chain: a minute or so. A limit on time would not be reproducible."""
MAX_CHAINS = 1_000
_REFUSED_WORK = 15 * MAX_WORK
_BATCHES, _FEWEST_BATCHES = 64, 8
_MAX_SUMS = 2**24
"""Over all chains and batches. There come to be twice as many, and `estimate` makes copies."""
_PILOT = 128


class Sampled(NamedTuple):
    marginals: list[Floats]
    """For each variable, (times, states)."""
    statistics: Floats
    """(cells,) expected."""
    diagnostics: dict[str, Any]
    paths: Observations


@dataclass
class _Chain:
    posterior: Posterior
    query: Query
    current: Observations
    random: np.uint64
    jumps: int = FIRST_JUMPS
    work: float = 0.0

    def run(self, sweeps: Ints, invert: bool, shown: bool = False) -> tuple[Floats, Floats]:
        """Sums and squares, as in `Batches`. If `shown`, each batch counts towards progress."""
        sums, squares = np.zeros((len(sweeps), self.query.quantities)), []
        for batches in np.array_split(np.arange(len(sweeps)), len(sweeps) if shown else 1):
            attempt = partial(self._attempt, sweeps[batches], invert)
            while not (found := in_room(self.posterior.blocks, self.jumps, attempt)):
                self.jumps *= 2
            sums[batches] = found[0]
            squares.append(found[1])
            if shown:
                progress.advance(int(sweeps[batches].sum()))
        return sums, np.sum(squares, axis=0)

    def _attempt(
        self, sweeps: Ints, invert: bool, path: Path, room: Room
    ) -> tuple[Floats, Floats] | None:
        """None, with the chain as it was, for want of room."""
        path.random[0], times = self.random, self.query.times.astype(float)
        out = blank_paths(self.current.end, path.time.size)
        found = np.zeros((len(sweeps), self.query.quantities)), np.zeros(self.query.quantities)
        if not run_batches(
            self.posterior, times, sweeps, invert, self.current, path, room, out, *found
        ):
            return None
        self.current, self.random = out.select(slice(1)), path.random[0]
        self.work += room.work[0]
        return found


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
        return max(chain.work for chain in self._chains)

    def sweep_work(self, sampler: Sampler) -> float:
        """That of one sweep, tried on a copy of a chain so that it changes no result."""
        trial = replace(self._chains[0], work=0.0)
        trial.run(np.ones(1, np.int64), sampler == "inversion")
        return trial.work

    @property
    def paths(self) -> Observations:
        return join_observations([chain.current for chain in self._chains])

    def run(self, sampler: Sampler, sweeps: int, batches: int = 1, step: str = "") -> Batches:
        """Advance each by one or more sweeps. Quantities are the cells, then the marginals.

        Progress is shown under the name `step`, if there is one and the work is long.
        """
        total = sweeps * len(self._chains)
        if shown := bool(step) and self.sweep_work(sampler) * total > LONG_WORK:
            progress.begin(step, total)
        batches = min(batches, sweeps)
        lengths = np.diff(np.arange(batches + 1) * sweeps // batches)
        tasks = [
            partial(chain.run, lengths, sampler == "inversion", shown) for chain in self._chains
        ]
        sums, squares = zip(*side_by_side(tasks, self._threads), strict=True)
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
    """Keep `sweeps` per chain after warm-up, or as many as it takes to converge, up to a cap.

    `tolerance` bounds the standard error of each marginal, and applies only without `sweeps`.
    """
    if chains < 1 or (sweeps is not None and sweeps < 1) or paths < 0 or not tolerance > 0:
        raise ConfigError("Chains, sweeps and tolerance must be above 0, and paths 0 or more.")
    if chains > MAX_CHAINS or (sweeps or 0) > 100 * MAX_SWEEPS:
        raise ConfigError(f"Ask for at most {MAX_CHAINS:,} chains and {100 * MAX_SWEEPS:,} sweeps.")
    count = _batch_count(query, chains)
    group, warmup = Chains(query, chains, seed, threads), max(WARMUP, (sweeps or 0) // 10)
    if group.sweep_work(sampler) * 2 * WARMUP > _REFUSED_WORK:
        raise ConfigError(
            "Even the shortest chain would take too long: the rates are too fast for T. Check "
            "that rates and times have the same unit, or shorten T."
        )
    piloted = 0
    if sampler == "gibbs":
        sampler, piloted = _faster(group, count), 2 * _PILOT
    group.run(sampler, warmup - piloted, count, "Warming up")

    cells = len(query.network.rates)
    batches = group.run(sampler, sweeps or 16 * _BATCHES // count * count, count, "Sampling")
    while True:
        found, kept = estimate(batches), int(batches.sweeps.sum())
        converged = found.r_hat.max() <= MAX_R_HAT and found.ess.min() >= MIN_ESS
        converged &= bool(sweeps) or found.error[cells:].max(initial=0) <= tolerance
        if sweeps or converged or kept >= MAX_SWEEPS or group.work >= MAX_WORK:
            break
        if len(batches.sweeps) == 2 * count:
            batches = batches.paired()
        more = count // 4
        step = f"Sampling on from {kept:,} sweeps, whose ESS is {found.ess.min():,.0f}"
        batches = batches.followed_by(group.run(sampler, more * int(batches.sweeps[0]), more, step))

    diagnostics = {
        "converged": bool(converged),
        "sampler": sampler,
        "chains": chains,
        "sweeps": kept,
        "warmup": warmup,
        "capped": not (sweeps or converged),
        "tolerance": None if sweeps else tolerance,
        **_worst(query, found),
    }
    # Paths are as far apart as the slowest quantity needs to forget.
    gap = int(np.ceil(min(chains * kept / found.ess.min(), kept)))
    query.check_paths(paths, found.mean[:cells])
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
    marginals, some = split_marginals(query, found.mean), join_observations(drawn)
    return Sampled(marginals, found.mean[:cells], diagnostics, some.select(slice(paths)))


def split_marginals(query: Query, quantities: Floats) -> list[Floats]:
    """From (..., quantities) to each variable's (..., times, states)."""
    size, times = query.network.structure.size, len(query.times)
    parts = np.split(quantities[..., len(query.network.rates) :], times * np.cumsum(size)[:-1], -1)
    return [it.reshape(*it.shape[:-1], times, own) for it, own in zip(parts, size, strict=True)]


def _batch_count(query: Query, chains: int) -> int:
    """Fewer and longer batches where their sums would not fit in memory."""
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
        ess = estimate(group.run(sampler, _PILOT, batches, f"Trying {sampler}")).ess.min()
        return ess / max(group.work - before, 1)

    return "inversion" if speed("inversion") > speed("uniformization") else "uniformization"


def _worst(query: Query, found: Estimates) -> dict[str, Any]:
    cells = len(query.network.rates)
    errors = found.error[cells:]
    return {
        "r_hat": float(found.r_hat.max()),
        "ess": float(found.ess.min()),
        "monte_carlo_error": float(errors.max(initial=0)),
        "worst": {
            "r_hat": _describe(query, int(found.r_hat.argmax())),
            "ess": _describe(query, int(found.ess.argmin())),
            "monte_carlo_error": (
                _describe(query, cells + int(errors.argmax())) if len(errors) else None
            ),
        },
    }


def _describe(query: Query, quantity: int) -> str:
    network, (size, start, _) = query.network, query.network.structure
    marginal = quantity >= start[-1]
    if marginal:
        start = start[-1] + len(query.times) * (np.cumsum(size) - size)
    index = int(np.searchsorted(start, quantity, side="right")) - 1
    name, states = network.variables[index].name, network.variables[index].states
    row, state = divmod(quantity - int(start[index]), len(states))
    if marginal:
        return f"the chance that {name} is {states[state]!r} at time {query.times[row]:g}"
    configuration, source = divmod(row, len(states))
    parents = [network.variables[it].name for it in network.variables[index].parents]
    pairs = zip(parents, list(network.given(index))[configuration], strict=True)
    given = "".join(f", while {parent} is {its!r}" for parent, its in pairs)
    if source == state:
        return f"the time that {name} spends in {states[state]!r}{given}"
    return f"the jumps of {name} from {states[source]!r} to {states[state]!r}{given}"
