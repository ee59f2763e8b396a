"""Kernels of the renewal family: users' pasts, and their forecast."""
