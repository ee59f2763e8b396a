"""Running a job on a simulated app, and reading its tables by horizon."""

import sojourn

from businesses import date_of
from support import make_job


def forecast_app(app, as_of, horizon, period="day", **sections):
    """The run on the days before day `as_of`. Only horizon 1 is in `users`, unless asked."""
    sections["forecast"] = {"user_horizons": [1]} | sections.get("forecast", {})
    job = make_job(period, horizon, **sections)
    return sojourn.run(job, app.log(as_of), as_of=str(date_of(as_of)))


def by_horizon(run, name, group=None):
    """A table, or one group's rows of its twin. Of the states, only `active` is kept."""
    table = run.table(name if group is None else f"{name}_by_group").to_pandas()
    if group is not None:
        table = table[table["group"] == group]
    if "state" in table:
        table = table[table["state"] == "active"]
    return table.set_index("horizon").sort_index()


def by_day(run, name, as_of, group=None):
    """A daily table, indexed by the simulation's day."""
    table = by_horizon(run, name, group)
    return table.set_axis(table.index + as_of - 1)
