"""What several test modules need."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def shared(name):
    """The path of a real data set. They are not ours to ship, so tests skip without them."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return path
