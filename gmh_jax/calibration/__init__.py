"""Probabilities fitted to validation facts: Platt scaling, confidences and flow's fusion weights."""
