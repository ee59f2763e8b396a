"""Fitting the paper's mixtures, by passes over partitions of users."""
