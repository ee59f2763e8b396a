"""Kernels of the drift family: its filter, gradient and forecast."""
