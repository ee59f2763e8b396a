"""The default job on 15 real activity logs, beside LightGBM and four forecasters of a series.

The tasks, the peers' scores and the scorer are kept with the data sets, outside the project.
"""

import subprocess
import sys

from measure import SHARED

if __name__ == "__main__":
    sys.exit(subprocess.call([sys.executable, "-B", str(SHARED / "benchmark" / "score.py")]))
