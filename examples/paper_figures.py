"""Figures 2 to 5 of "Multistate Analysis with Infinite Mixtures of Markov Chains", as pictures.

    python examples/paper_figures.py [FOLDER]

EBMT and VENTICU are the paper's data. Its CUSTOMERS data are not public, so they are SIMULATED
here, at the same size, and its SLEEP data and its RNN are left out. Our finite mixtures of the
paper's mixture are added.
"""

import sys
import time
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure
from pyarrow import csv

import sojourn
from sojourn import inference
from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.evaluation.held_out import cross_validate
from sojourn.models.family import family_named
from sojourn.models.training import Training

HERE = Path(__file__).parent
FOLDS = 10
MODELS = {
    "Markov chain": {"family": "markov"},
    "Finite mixture": {"family": "markov", "segments": 5},
    "Infinite mixture": {"family": "mixture"},
    "Finite mixture of those": {"family": "mixture", "segments": 5},
}
COLOURS = ["#b8bec7", "#7fa8d1", "#1f4e8c", "#d9822b"]


@dataclass
class Data:
    """A log with the columns `id`, `time` and `state`, whose ids are whole numbers."""

    name: str
    events: pa.Table
    period: str | float

    def summarize(self, as_of=None, order=None) -> tuple[Statistics, Graph]:
        """Users are in the order of the file. Cut at `as_of`, everyone is followed up to it."""
        source = {"user": "id", "time": "time", "state": "state", "time_format": "number"}
        job = {
            "input": source | {"follow_up": "as_of" if as_of else "last_event"},
            "states": {"order": order},
            "model": {"period": self.period},
            "forecast": {"horizon": 1},
        }
        run = sojourn.summarize(job, self.events, as_of=as_of)
        ids = run.table("statistics")["user_id"].cast(pa.int64())
        return run.statistics[
            pc.index_in(self.events["id"].unique(), ids).to_numpy()
        ], run.summary.graph

    def options(self, model):
        return ModelOptions(period=self.period, **model)


def real(name):
    job = tomllib.loads((HERE / f"{name}.toml").read_text())
    return Data(name.upper(), csv.read_csv(HERE / job["input"]["path"]), "continuous")


def customers(users=144_510, steps=20):
    """Each user's chain is drawn around one of two habits, so no model here is the true one."""
    random = np.random.default_rng(0)
    habits = np.array(
        [
            [[1.2, 0.9, 0.04], [0.12, 1.6, 0.01], [0.3, 0.2, 2.0]],
            [[3.0, 0.4, 0.3], [0.7, 1.5, 0.1], [0.15, 0.05, 4.0]],
        ]
    )
    chains = random.gamma(habits[(random.random(users) < 0.3).astype(int)]).cumsum(axis=2)
    states = [2 * (random.random(users) < 0.08)]
    for _ in range(steps - 1):
        row = chains[np.arange(users), states[-1]]
        states.append((row < random.random((users, 1)) * row[:, -1:]).sum(axis=1))
    events = {
        "id": np.tile(np.arange(users), steps),
        "time": np.repeat(np.arange(steps), users),
        "state": pa.array(["free", "inactive", "paid"]).take(np.concatenate(states)),
    }
    return Data("CUSTOMERS (simulated)", pa.table(events), 1.0)


def held_out_likelihood(data, model):
    """The mean over users, whose fold is their position in the file modulo 10."""
    users, graph = data.summarize()
    folds = np.arange(len(users)) % FOLDS
    options, everyone = data.options(model), [lambda: users]
    training = Training(everyone, everyone[0], graph, True, users.exposure.sum(axis=0), [], None)
    fit = partial(family_named(model["family"]).fit, options=options)
    return cross_validate(fit, training, everyone, FOLDS, lambda _: folds).mean


def state_log_loss(data, model, known_to, target):
    """Of the state at `target`, from the first stretch of held-out users: without and with it."""
    whole, graph = data.summarize()
    just_after = 1e-6 if graph.continuous else 1
    early, _ = data.summarize(known_to + just_after, graph.states)
    outcome = data.summarize(target + just_after, graph.states)[0].state
    folds, losses = np.arange(len(whole)) % FOLDS, np.zeros(2)
    for fold in range(FOLDS):
        train, held = whole[folds != fold], folds == fold
        fitted = inference.fit([lambda train=train: train], graph, data.options(model))
        for past in (False, True):
            forecast = fitted.posterior(early[held], past).distribution(
                np.array([target - known_to])
            )
            losses[int(past)] -= np.log(forecast[np.arange(held.sum()), 0, outcome[held]]).sum()
    return losses / len(whole)


def followed_beyond(data, day):
    """The paper's selection. It conditions on survival, so it flatters every model."""
    late = data.events.filter(pc.field("time") > day)["id"].unique()
    return Data(data.name, data.events.filter(pc.field("id").isin(late)), data.period)


def bars(axes, values, title, digits=3):
    axes.bar_label(axes.barh(list(MODELS), values, color=COLOURS), fmt=f"%.{digits}f", padding=2)
    axes.set(title=title, ylim=(len(MODELS) - 0.5, -0.5))
    axes.margins(x=0.25)


def figure_2(datasets):
    figure = Figure((11, 2.8), layout="constrained")
    for axes, data in zip(figure.subplots(1, len(datasets), sharey=True), datasets, strict=True):
        bars(axes, [held_out_likelihood(data, model) for model in MODELS.values()], data.name)
    figure.supxlabel("Held-out negative log-likelihood per sequence (lower is better)")
    return figure


def figure_3(data):
    users, graph = data.summarize()
    first, _ = data.summarize(1, graph.states)
    states = pc.index_in(data.events["state"], pa.array(graph.states)).to_numpy()
    seen = np.eye(len(graph.states))[states.reshape(-1, len(users))].mean(axis=1)
    steps = np.arange(len(seen))
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for index, state in enumerate(graph.states):
        axes.bar(steps + (index - 1) / 4, seen[:, index], 0.25, alpha=0.45, label=state)
    for name, style in ("Infinite mixture", "-"), ("Markov chain", ":"):
        model = inference.fit([lambda: users], graph, data.options(MODELS[name]))
        shares = model.posterior(first, past=False).distribution(steps).mean(axis=0)
        for index, share in enumerate(shares.T):
            axes.plot(steps + (index - 1) / 4, share, style, color=f"C{index}")
        axes.plot([], [], style, color="black", label=name)
    axes.set(title=data.name, xlabel="Step", ylabel="Share of users", xticks=steps[::2])
    axes.legend(ncols=2)
    return figure


def figure_4(datasets):
    def seconds(users, graph, options):
        began = time.perf_counter()
        inference.fit([lambda: users], graph, options)
        return time.perf_counter() - began

    ratios = []
    for data in datasets:
        users, graph = data.summarize()
        times = [
            min(seconds(users, graph, data.options(model)) for _ in range(2))
            for model in MODELS.values()
        ]
        ratios.append(np.divide(times, times[0]))
    figure = Figure((7, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    bars(axes, np.median(ratios, axis=0), "Time to fit, over a Markov chain's (median)", 1)
    return figure


def figure_5(tasks):
    figure = Figure((10, 3.4), layout="constrained")
    for axes, (data, *times) in zip(figure.subplots(1, 2, sharey=True), tasks, strict=True):
        losses = np.array([state_log_loss(data, model, *times) for model in MODELS.values()])
        for past, (label, colour) in enumerate(
            [("Without the past", "#a8d5a2"), ("With", "#2d7a3a")]
        ):
            drawn = axes.barh(np.arange(4) + 0.4 * past - 0.2, losses[:, past], 0.4, color=colour)
            drawn.set_label(label)
            axes.bar_label(drawn, fmt="%.3f", padding=2)
        axes.set(title=data.name, xlabel="Log loss", ylim=(3.5, -0.5))
        axes.set_yticks(range(4), MODELS)
        axes.margins(x=0.2)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main(folder=HERE / "out" / "figures"):
    ebmt, simulated = real("ebmt"), customers()
    datasets = [real("venticu"), ebmt, simulated]
    tasks = [(followed_beyond(ebmt, 1800), 60, 1800), (simulated, 2, 19)]
    Path(folder).mkdir(parents=True, exist_ok=True)
    figures = (figure_2, datasets), (figure_3, simulated), (figure_4, datasets), (figure_5, tasks)
    for draw, argument in figures:
        path = Path(folder, f"{draw.__name__}.png")
        draw(argument).savefig(path, dpi=130)
        print(path, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
