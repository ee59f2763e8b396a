"""The `sojourn` command."""

import gc
import os
import sys

from sojourn.cli.commands import app
from sojourn.core.errors import SojournError

_BAD_PATH = (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError)


def main() -> None:
    # Our own threads fill the cores, and imports make a million objects that are never garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(500_000)
    try:
        app()
    except SojournError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, _BAD_PATH) else 1)
    finally:
        gc.freeze()
