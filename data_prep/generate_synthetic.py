"""Writes a synthetic graph of any size as a directory of splits."""

from pathlib import Path
from typing import Any

from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.data.generators.split_files import create_empty_directory
from gmh_jax.data.generators.synthetic import generate_synthetic, write_synthetic


def write_graph(flags: dict[str, Any]) -> None:
    """Writes train.txt, valid.txt and test.txt of a graph with power-law degrees, a hub and three planted rules."""
    graph = generate_synthetic(flags["entities"], flags["facts"], flags["hub"], flags["held_out"], flags["seed"])
    write_synthetic(create_empty_directory(Path(flags["out"]).expanduser()), graph)


if __name__ == "__main__":
    script_flags = [
        Flag("out", str, "A new or empty directory.", required=True),
        Flag("entities", int, "The number of entities.", 1_000_000),
        Flag("facts", int, "The number of training facts.", 10_000_000),
        Flag("hub", int, "The number of additional edges at one entity.", 100_000),
        Flag("held_out", int, "The number of validation facts, and of test facts.", 1000),
        Flag("seed", int, "The seed of the graph and its split.", 0),
    ]
    launch_command(Command(write_graph, script_flags))
