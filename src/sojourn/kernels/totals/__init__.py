"""Kernels that sum over users."""
