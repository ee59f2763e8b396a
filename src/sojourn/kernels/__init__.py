"""Numba kernels: arrays in, arrays out, with no checks, I/O or global state."""
