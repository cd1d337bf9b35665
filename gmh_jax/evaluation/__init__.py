"""Batched search, filtered ranks and the metrics computed from them."""
