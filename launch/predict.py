"""`gmh predict` as a script, with the same absl flags."""

from gmh_jax.cli.commands import COMMANDS
from gmh_jax.cli.main import launch_command

if __name__ == "__main__":
    launch_command(COMMANDS["predict"])
