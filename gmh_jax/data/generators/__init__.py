"""Seeded graphs and splits, and the writer of their directories."""
