"""Trains and calibrates the packaged flow model, on graphs that are sampled or generated."""
