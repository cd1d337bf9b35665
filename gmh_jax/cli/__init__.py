"""The `gmh` command."""
