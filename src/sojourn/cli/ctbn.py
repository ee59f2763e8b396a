"""`sojourn ctbn`: each command is one verb of `sojourn.ctbn`."""

from pathlib import Path
from typing import Annotated

import typer

from sojourn import ctbn
from sojourn.cli.display import showing_progress
from sojourn.cli.output import table_writer
from sojourn.core.errors import GateError

app = typer.Typer(no_args_is_help=True, help="Query, simulate or draw a network of variables.")

NetworkFile = Annotated[Path, typer.Argument(metavar="NETWORK.json", help="A network or a query.")]
Seed = Annotated[int, typer.Option(min=0)]


@app.command()
def infer(
    query: Annotated[Path, typer.Argument(metavar="QUERY.json", help="A network with evidence.")],
    output: Annotated[Path, typer.Option(metavar="ANSWER.json", help="Where to write.")],
    method: Annotated[ctbn.Method, typer.Option(help="auto is exact if that is cheap.")] = "auto",
    chains: Annotated[int, typer.Option(min=1, max=1_000)] = 4,
    sweeps: Annotated[
        int | None, typer.Option(min=1, help="For each chain.", show_default="until converged")
    ] = None,
    tolerance: Annotated[float, typer.Option(help="The standard error of a marginal.")] = 0.005,
    paths: Annotated[int, typer.Option(min=0, max=1_000_000, help="Posterior paths to add.")] = 0,
    seed: Seed = 0,
) -> None:
    """Find marginals, expected dwell times and jump counts, given evidence."""
    from sojourn.storage.files import write_json

    with showing_progress():
        answer = ctbn.infer(
            query,
            method=method,
            chains=chains,
            sweeps=sweeps,
            seed=seed,
            tolerance=tolerance,
            paths=paths,
        )
    write_json(str(output), answer)
    if not answer["diagnostics"]["converged"]:
        raise GateError(
            f"The chains did not converge, so do not rely on {output}. Read its `diagnostics`, "
            "then ask for more --sweeps, or use --method exact."
        )
    how = "exactly" if "log_evidence" in answer else "by sampling"
    print(f"Answered {how} in {output}")


@app.command()
def simulate(
    network: NetworkFile,
    output: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet or .csv file.")],
    horizon: Annotated[float, typer.Option(min=0, help="How long, in the rates' unit of time.")],
    users: Annotated[int, typer.Option(min=1, max=ctbn.MAX_USERS)] = 1_000,
    seed: Seed = 0,
) -> None:
    """Write whole paths, as rows of user, time, variable and state."""
    write = table_writer(output)
    rows = ctbn.simulate(network, users, horizon, seed)
    write(rows, output)
    print(f"Simulated {len(rows):,} rows of {users:,} users in {output}")


@app.command()
def learn(
    job: Annotated[Path, typer.Argument(metavar="JOB.toml", help="A job with [variables].")],
    output: Annotated[Path, typer.Option(metavar="NETWORK.json", help="Where to write.")],
    as_of: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Use only earlier rows.")
    ] = None,
) -> None:
    """Learn the graph and the rates from a log."""
    from sojourn.storage.files import write_json

    with showing_progress():
        network = ctbn.learn(job, as_of=as_of)
    write_json(str(output), network)
    for variable in network["variables"]:
        print(f"{variable['name']} <- {', '.join(variable['parents']) or 'nothing'}")
    if not network["converged"]:
        raise GateError(f"The fit did not converge. Its last estimate is in {output}.")


@app.command()
def draw(
    network: NetworkFile,
    output: Annotated[Path, typer.Option(metavar="FILE.svg", help="Where to write.")],
) -> None:
    """Draw the graph, with an arrow from each parent."""
    from sojourn.storage.files import write_text

    write_text(str(output), ctbn.draw(network))
    print(f"Drew the graph in {output}")
