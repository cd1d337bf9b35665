"""Flow: propagates a walker's whole probability distribution, with one state per reached entity. Pure JAX."""
