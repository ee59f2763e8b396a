"""Kernels of exact inference, on the joint space of all of a network's variables."""
