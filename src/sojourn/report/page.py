"""report.html: one file that needs no network and names no user."""

import math
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats
from sojourn.report import charts
from sojourn.report.facts import headline, row_counts
from sojourn.report.trust import checks
from sojourn.runs import Run

_MOST_GRADES = 12
_MOST_CHARTS, _MOST_COHORTS, _MOST_AGES, _MOST_EFFECTS = 6, 14, 16, 12


def render_report(run: Run) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    fitted = run.model
    model, backtest = fitted.model.to_dict(), fitted.backtest
    return templates.get_template("page.html").render(
        job=run.job,
        manifest=run.manifest,
        checks=list(checks(run, model["converged"], backtest)),
        charts=list(_charts(run)),
        frame=charts,
        headline=headline(run, most=7),
        backtest=backtest,
        grades=_grades(run),
        triangle=_triangle(run),
        diagram=_diagram(run),
        network=_network(fitted.model),
        model=model,
        effects=_effects(model),
        row_counts=row_counts,
    )


def _charts(run: Run) -> Iterator[charts.Chart]:
    states, totals, tables = run.manifest.states, run.table("totals"), run.tables
    steps = len(totals) // len(states)
    ahead = {it: _by_state(totals, it, states) for it in ("expected", "existing", "low", "high")}
    at = None
    if "actuals" in tables:
        actuals = run.table("actuals")
        actual = _by_state(actuals, "users", states)[-max(4 * steps, 24) :]
        starts = [*actuals["period_start"].to_pylist(), *totals["period_start"].to_pylist()]
        labels = [str(it) for it in starts[:: len(states)][-len(actual) - steps :]]
    else:
        actual, at = np.array([run.summary.users_by_state], float), np.append(0, run.job.horizons)
        labels = ["now", *(f"+{horizon:g}" for horizon in run.job.horizons)]
    # With plain activity, the inactive are just everyone else.
    shown = [
        i for i, it in enumerate(states) if not run.job.is_activity or it == run.job.states.active
    ]
    for index in sorted(
        sorted(shown, key=lambda it: -ahead["expected"][:, it].sum())[:_MOST_CHARTS]
    ):
        own = {name: values[:, index] for name, values in ahead.items()}
        yield charts.line_chart(f"Users: {states[index]}", labels, actual[:, index], own, at)
    if "revenue" in tables and at is None:
        revenue = run.table("revenue")[-len(labels) :]
        own = {it: revenue[it][-steps:].to_numpy() for it in ("existing", "low", "high")}
        amounts = revenue["revenue"].to_numpy()
        yield charts.line_chart(
            "Revenue", labels, amounts[:-steps], own | {"expected": amounts[-steps:]}
        )


def _by_state(table: pa.Table, column: str, states: tuple[str, ...]) -> Floats:
    return table[column].to_numpy().reshape(-1, len(states)) * 1.0


def _grades(run: Run) -> list[dict[str, Any]]:
    """The latest period that each of some earlier forecasts can be judged on."""
    if "grades" not in run.tables:
        return []
    retained = np.array(run.manifest.states)[run.summary.retained(run.job)]
    rows = [row for row in run.table("grades").to_pylist() if row["state"] in retained]
    return list({(row["as_of"], row["state"]): row for row in rows}.values())[-_MOST_GRADES:]


def _triangle(run: Run) -> dict[str, Any]:
    """The share retained, for evenly picked cohorts and ages."""
    table, summary = run.table("cohorts"), run.summary
    kept = [
        it
        for it, retained in zip(summary.states, summary.retained(run.job), strict=True)
        if retained
    ]
    if len(kept) in (0, len(summary.states)):
        kept = [summary.states[int(np.argmax(summary.users_by_state))]]
    share = np.sum([table[f"p_{state}"].to_numpy() for state in kept], axis=0)
    table = table.select(["cohort", "age", "users", "forecast"]).append_column("share", [share])
    for column, most in ("cohort", _MOST_COHORTS), ("age", _MOST_AGES):
        values = table[column].unique().sort()
        picked = values[:: -(-len(values) // most)]
        table = table.filter(pa.compute.is_in(table[column], picked))
    rows: dict[Any, Any] = {}
    for cell in table.to_pylist():
        rows.setdefault(cell["cohort"], {"users": cell["users"], "cells": {}})["cells"][
            cell["age"]
        ] = cell
    later = table["share"].to_numpy()[table["age"].to_numpy() > 0]
    return {
        "states": kept,
        "ages": picked.to_pylist(),
        "rows": rows,
        "scale": later.max(initial=0.01),
    }


def _diagram(run: Run) -> dict[str, Any]:
    summary = run.summary
    counts = np.array(summary.counts, float)
    rates = counts / np.maximum(summary.exposure, 1e-300)[:, None]
    spell = "{:.2g}".format if run.job.model.continuous else "{:.1%}".format
    return charts.diagram(summary.states, counts, rates, np.vectorize(spell)(rates))


def _network(model: Any) -> str:
    if model.family != "ctbn":
        return ""
    from sojourn.report.network import draw_network

    return draw_network(model.network)


def _effects(model: dict[str, Any]) -> list[dict[str, Any]]:
    """Those that stand furthest clear of their error."""
    found = [
        edge
        | effect
        | {"z": abs(math.log(effect["ratio"])) * effect["ratio"] / effect["ratio_error"]}
        for edge in model["effects"]
        for effect in edge["features"]
        if effect["ratio"] and effect["ratio_error"]
    ]
    return sorted((it for it in found if it["z"] > 2), key=lambda it: -it["z"])[:_MOST_EFFECTS]
