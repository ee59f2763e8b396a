"""The `sojourn` command."""

import gc
import sys
import tempfile

from sojourn.cli.commands import app
from sojourn.cli.startup import tune_process
from sojourn.core.errors import SojournError

# These mean that a path in the job or on the command line is wrong, which has exit code 2.
_BAD_PATH = (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError)


def main() -> None:
    """Run the command in a process that does nothing else."""
    tune_process()
    try:
        dispatch()
    finally:
        gc.freeze()  # Spares the interpreter a search of every object for cycles as it ends.


def dispatch() -> None:
    """Run the verb that `sys.argv` names, and turn an error into one line and an exit code."""
    try:
        app()
    except SojournError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, _BAD_PATH) and _has_temporary_folder() else 1)


def _has_temporary_folder() -> bool:
    """On a full disk, tempfile raises FileNotFoundError, although no path of the job is wrong."""
    try:
        tempfile.gettempdir()
    except OSError:
        return False
    return True
