"""Writes a benchmark whose held-out facts and training queries are at chosen distances."""

import json
from pathlib import Path
from typing import Any

from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import DATA, Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.data.generators.long_distance import DEFAULT_DISTANCES, DEFAULT_MAX_PAIRS, generate_long_distance_splits
from gmh_jax.data.generators.split_files import write_split_directory
from gmh_jax.data.readers.options import parse_names
from gmh_jax.data.sources import inspect, load_dataset


def write_benchmark(flags: dict[str, Any]) -> None:
    """Turns any graph into a long-distance benchmark, and prints its splits and their distances as JSON."""
    # Text that is not a number becomes 0, which the generator rejects as out of range.
    distances = [int(text) if text.isdecimal() else 0 for text in parse_names(flags["distances"])]
    splits = generate_long_distance_splits(load_dataset(flags["data"]), distances, flags["pairs"], flags["seed"])
    output_directory = Path(flags["out"]).expanduser()
    write_split_directory(output_directory, splits)
    summary = inspect(output_directory)
    print(json.dumps({"splits": summary["splits"], "distances": summary["distances"]}))


if __name__ == "__main__":
    script_flags = [
        Flag("out", str, "A new or empty directory.", required=True),
        Flag(
            "distances", str, "Comma-separated hop counts between head and tail.", ",".join(map(str, DEFAULT_DISTANCES))
        ),
        Flag(
            "pairs",
            int,
            "The maximum number of entity pairs to remove. More leave the graph sparser.",
            DEFAULT_MAX_PAIRS,
        ),
        Flag("seed", int, "The seed of the choice of pairs.", 0),
    ]
    launch_command(Command(write_benchmark, [DATA, *script_flags]))
