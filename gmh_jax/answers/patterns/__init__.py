"""Queries with several conditions: their tree, the facts that may satisfy one, and the best assignment."""
