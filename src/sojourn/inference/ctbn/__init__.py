"""Inference and learning for networks, on Dask."""
