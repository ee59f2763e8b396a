"""The model families and simulation, over arrays."""
