"""Each user's future under a fitted network."""
