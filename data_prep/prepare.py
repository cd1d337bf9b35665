"""Validates the data before a long job, and prints the settings that training would use."""

import dataclasses
import json
from typing import Any

from gmh_jax.cli.commands import Command, read_data
from gmh_jax.cli.flags import DATA, READING, list_option_flags, select_options
from gmh_jax.cli.main import launch_command
from gmh_jax.data.adjacency import build_adjacency
from gmh_jax.defaults.resolve import resolve_settings


def print_summary(flags: dict[str, Any]) -> None:
    """Reads the data, without JAX, and prints its counts and the settings that `gmh train` would use, as JSON."""
    data = read_data(flags)
    settings = resolve_settings(data, select_options(flags))
    bandwidth = settings.walker.bandwidth if settings.walker else None
    splits = {"graph": data.graph, "train": data.train, **data.held_out}
    summary = {
        "entities": len(data.entities),
        "relations": len(data.relations),
        "splits": {name: len(facts) for name, facts in splits.items()},
        "dropped_edges": build_adjacency(
            data.graph, len(data.entities), len(data.relations), bandwidth
        ).dropped_edge_count,
        "settings": dataclasses.asdict(settings),
    }
    print(json.dumps(summary, indent=1))


if __name__ == "__main__":
    launch_command(Command(print_summary, [DATA, *READING, *list_option_flags()]))
