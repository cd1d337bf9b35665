"""Analyses of a graph's structure: distances, mirrors, relation chains and summaries."""
