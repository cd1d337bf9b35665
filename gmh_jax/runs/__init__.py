"""The run directory: its stored format, and how it is created, opened, locked and resumed."""
