"""How each model family is trained, on top of the one loop."""
