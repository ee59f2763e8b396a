"""Three Airflow DAGs. SOJOURN_JOBS is the folder of their job files, and SOJOURN the command."""

import os
import shlex
from pathlib import Path

from sojourn.orchestration import make_dag, output_asset

JOBS = Path(os.environ.get("SOJOURN_JOBS", Path(__file__).parent))
COMMAND = shlex.split(os.environ.get("SOJOURN", "sojourn"))

nightly = make_dag(JOBS / "nightly.toml", "sojourn_nightly", command=COMMAND)

# After each nightly forecast, score the users with a model that was approved and saved earlier.
scoring = make_dag(
    JOBS / "scoring.toml",
    "sojourn_scoring",
    schedule=[output_asset(JOBS / "nightly.toml")],
    model=JOBS / "model.json",
    command=COMMAND,
)

network = make_dag(JOBS / "network.toml", "sojourn_network", schedule="0 4 * * 1", command=COMMAND)
