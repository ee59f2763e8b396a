"""Kernels that take events from users' files to histories, and from histories to paths."""
