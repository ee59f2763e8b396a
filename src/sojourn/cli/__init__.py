"""The `sojourn` command."""

import gc
import sys

from sojourn.cli.commands import app
from sojourn.cli.startup import tune_process
from sojourn.core.errors import SojournError

_BAD_PATH = (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError)


def main() -> None:
    tune_process()
    try:
        dispatch()
    finally:
        gc.freeze()  # Or exiting would search everything for cycles.


def dispatch() -> None:
    try:
        app()
    except SojournError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        # On a full disk, tempfile says that it found no directory. A retry may cure that.
        full = "No usable temporary directory" in str(error)
        sys.exit(2 if isinstance(error, _BAD_PATH) and not full else 1)
