"""Forecasts of real activity logs: the log, the period, the horizon and each as_of."""

from sojourn.storage.job_file import load_job

from measure import EXAMPLES

ACTIVITY = [
    ("cdnow", "month", 6, ["1997-10-01", "1998-01-01"]),
    ("cdnow", "week", 13, ["1997-09-29", "1997-12-29", "1998-03-30"]),
    ("online_retail", "week", 13, ["2011-06-06", "2011-09-05"]),
    ("donations", "year", 5, ["2002-01-01"]),
    ("rails_commits", "month", 12, ["2015-01-01", "2019-01-01", "2023-01-01"]),
]


def example_job(name, period, horizon):
    job = load_job(EXAMPLES / f"{name}.toml").model_dump(exclude_unset=True)
    return job | {"model": {"period": period}, "forecast": {"horizon": horizon}, "output": {}}
