"""Knowledge graphs on disk and in NumPy: reading, encoding, splitting, analysis and generation. No JAX."""
