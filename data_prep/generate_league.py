"""Writes the demo's synthetic graph as a directory of splits."""

from pathlib import Path
from typing import Any

from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.data.generators.split_files import write_split_directory
from gmh_jax.data.league import generate_league
from gmh_jax.defaults.resolve import validate_options


def write_league(flags: dict[str, Any]) -> None:
    """Writes graph.txt, train.txt, valid.txt and test.txt of a synthetic sports league."""
    validate_options({"seed": flags["seed"]})
    write_split_directory(Path(flags["out"]).expanduser(), generate_league(flags["seed"])._asdict())


if __name__ == "__main__":
    script_flags = [
        Flag("out", str, "A new or empty directory.", required=True),
        Flag("seed", int, "The seed of the graph and its split.", 0),
    ]
    launch_command(Command(write_league, script_flags))
