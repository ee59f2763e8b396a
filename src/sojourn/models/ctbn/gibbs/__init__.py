"""Gibbs sampling of a network's hidden paths."""
