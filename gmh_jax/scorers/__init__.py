"""Embedding scorers: TransE, DistMult, ComplEx and ConvE. Pure JAX."""
