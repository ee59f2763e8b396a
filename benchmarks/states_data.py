"""The spell and state logs of `states.py`, each with the columns user, time, and end or state."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

DATA = Path(__file__).parents[2] / "shared" / "data"


class Log(NamedTuple):
    name: str
    period: str
    horizon: int
    end: str
    """The start of the first period that was not observed in full."""
    features: tuple[str, ...] = ()

    def rows(self):
        if self.name == "mvad":
            rows = pd.read_csv(DATA / "mvad.csv")
            return rows.assign(user=rows["id"], time=pd.to_datetime(rows["month"]))
        if self.name == "saas_invoices":
            rows = pd.read_csv(DATA / "saas_invoices.csv").query("validInvoice == 1")
            time, end = (pd.to_datetime(rows[column]) for column in ("ValidFrom", "ValidTo"))
            return pd.DataFrame({"user": rows["name"], "time": time, "end": end})[end >= time]
        return pd.read_parquet(DATA / f"{self.name}.parquet")

    def job(self, rows):
        kind = "end" if "end" in rows else "state"
        return {
            "input": {"user": "user", "time": "time", kind: kind},
            "model": {"period": self.period, "features": list(self.features)},
            "forecast": {"horizon": self.horizon},
            "engine": {"threads": 1},
        }


POLICY = "gender", "premium_frequency", "risk_state", "age_band"
LOGS = [
    Log("gym", "month", 12, "2019-11-01", ("gender", "age_band")),
    Log("mavenflix", "week", 13, "2023-09-04"),
    Log("us_life_lapse", "month", 12, "2010-05-01", POLICY),
    Log("card_status", "month", 6, "2020-01-01"),
    Log("mvad", "month", 12, "1999-07-01"),
    Log("saas_invoices", "month", 12, "2016-06-01"),
]
