"""Sizes past which input is refused. The manual lists them."""

MAX_STATES = 100
MAX_LABELS = 30_000
MAX_PERIODS = 1_000_000
MAX_HORIZON = 3_660
MAX_BUCKETS = 65_536
MAX_SEGMENTS = 50
MAX_GROUPS = 250
