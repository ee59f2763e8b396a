"""Run each kind of job once, so that the image holds its compiled kernels."""

import sojourn

log, network = sojourn.simulate(500, 200), sojourn.simulate(200, 200, network=True)
source, forecast = {"user": "user_id", "time": "time"}, {"horizon": 3}
for events, state, period, variables in [
    (log, None, "week", {}),
    (log, "event", "week", {}),
    (log, "event", "continuous", {}),
    (network, "plan", "continuous", {"payment": {"state": "payment", "observed": "visits"}}),
]:
    job = {"input": source | {"state": state}, "model": {"period": period}, "forecast": forecast}
    sojourn.forecast(sojourn.fit(sojourn.summarize(job | {"variables": variables}, events)))
