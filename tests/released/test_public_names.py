"""The names of the released manual, which users' programs call. Names may be added, not removed."""

import inspect
from pkgutil import resolve_name

import pytest
from typer.main import get_command

import sojourn
from sojourn.cli.commands import app

from support import make_job

FUNCTIONS = {
    "sojourn:init": "events job force",
    "sojourn:check": "job events users as_of user",
    "sojourn:run": "job events users as_of model",
    "sojourn:summarize": "job events users as_of fresh",
    "sojourn:fit": "job as_of model",
    "sojourn:forecast": "job as_of",
    "sojourn:publish": "job as_of",
    "sojourn:evaluate": "job events users as_of folds model",
    "sojourn:backtest": "job events users as_of cutoffs forecast",
    "sojourn:read": "output table",
    "sojourn:simulate": "users days seed network",
    "sojourn.ctbn:infer": "query method chains sweeps seed tolerance paths",
    "sojourn.ctbn:simulate": "network users horizon seed",
    "sojourn.ctbn:learn": "job events as_of",
    "sojourn.ctbn:draw": "network",
    "sojourn.inference:fit": "partitions graph options threads penalty",
    "sojourn.transforms:Summarize": "job folder shards",
    "sojourn.transforms:ReadStatistics": "",
    "sojourn.transforms:Forecast": "job model folder shards",
}

COMMANDS = {
    "demo": "--output",
    "init": "--output",
    "check": "--as-of --user",
    "run": "--as-of --model",
    "summarize": "--as-of",
    "fit": "--as-of",
    "forecast": "--as-of",
    "publish": "--as-of",
    "backtest": "--cutoffs --at --forecast",
    "evaluate": "--folds --model",
    "read": "--output",
    "simulate": "--users --days --seed --network",
    "ctbn infer": "",
    "ctbn simulate": "",
    "ctbn draw": "",
    "ctbn learn": "--output",
}

COLUMNS = {
    "users": "user_id state horizon period_start p_active p_inactive revenue lifetime_value",
    "totals": "horizon period_start state expected low high existing new",
    "totals_by_group": "group horizon period_start state expected low high existing new",
    "actuals": "horizon period_start state users",
    "flows": "horizon period_start opening new returned lost closing signups",
    "active_users": "horizon period_start dau wau mau",
    "revenue": "horizon period_start revenue low high existing new",
    "cohorts": "cohort age users observed forecast p_active p_inactive",
    "rates": "user_id source target rate",
    "rejects": "file row reason value",
}


@pytest.mark.parametrize(("name", "parameters"), FUNCTIONS.items())
def test_a_function_keeps_its_parameters_in_order(name, parameters):
    wanted, found = parameters.split(), inspect.signature(resolve_name(name)).parameters
    assert [parameter for parameter in found if parameter in wanted] == wanted


@pytest.mark.parametrize(("words", "options"), COMMANDS.items())
def test_a_command_keeps_its_options(words, options):
    command = get_command(app)
    for word in words.split():
        command = command.commands[word]
    assert set(options.split()) <= {flag for option in command.params for flag in option.opts}


def test_the_errors_keep_their_exit_codes():
    errors = sojourn.ConfigError, sojourn.DataError, sojourn.GateError
    assert all(issubclass(error, sojourn.SojournError) for error in errors)
    assert [error.exit_code for error in errors] == [2, 2, 3]


def test_a_run_keeps_its_tables_and_its_models_queries():
    job = make_job(
        "day",
        input={"user": "user_id"},
        model={"family": "mixture"},
        forecast={"value": {"active": 1.0}, "lifetime": 3, "split": "country", "rates": True},
    )
    run = sojourn.forecast(sojourn.fit(sojourn.summarize(job, sojourn.simulate(200, 60))))
    for table, columns in COLUMNS.items():
        assert set(columns.split()) <= set(run.table(table).column_names), table
    posterior = run.model.posterior(next(iter(run.summary.read_users())).statistics, past=False)
    for query in "distribution", "reach", "time_in_state", "rates", "paths":
        assert callable(getattr(posterior, query))
    assert run.model.effects()
    assert run.model.segments()
    assert run.model.log_likelihood < 0
