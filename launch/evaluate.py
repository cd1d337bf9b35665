"""`gmh evaluate` as a script, with the same absl flags."""

from gmh_jax.cli.commands import COMMANDS
from gmh_jax.cli.main import launch

if __name__ == "__main__":
    launch(COMMANDS["evaluate"])
