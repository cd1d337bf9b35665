"""Derives complete settings from the statistics of a graph and the options of a user. No JAX."""
