"""One training loop for every model, and the stages of a run."""
