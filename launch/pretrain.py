"""Reproduces the packaged flow model. docs/pretrained.md has the method."""

import dataclasses
from pathlib import Path
from typing import Any

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.errors import InputError
from gmh_jax.output.destination import check_destination
from gmh_jax.pretraining.pipeline import SOURCE_NAMES, Recipe, pretrain_model
from gmh_jax.runs.pretrained import write_pretrained_model

_RECIPE_HELP = {
    "graphs": "The number of sampled and generated graphs.",
    "steps": "The number of updates.",
    "batch_size": "Queries per update.",
    "learning_rate": "The peak learning rate.",
    "frontier": "Maximum number of entities kept after a hop.",
    "edges": "Maximum number of edges followed in a hop.",
    "vote_edges": "Maximum number of edges followed in nearest-neighbour voting.",
    "calibration_graphs": "The number of further graphs on which the confidences are fitted.",
    "calibration_queries": "The number of queries with a missing answer, and without one, to fit them to.",
    "seed": "Seed of all random number generation.",
}


def write_pretrained(flags: dict[str, Any]) -> None:
    """Pretrains flow on the training facts of FB15k-237, WN18RR and CoDEx-M and on generated graphs."""
    recipe = Recipe(**{name: flags[name] for name in _RECIPE_HELP})
    for name, value in dataclasses.asdict(recipe).items():
        if value < 0 or (value == 0 and name != "seed") or (name == "batch_size" and value % 2):
            raise InputError(f"--{name} must be positive{' and even' * (name == 'batch_size')}, not {value}.")
    check_destination(flags["out"], (".safetensors",), flags["overwrite"], ())
    sources = [gmh.load_dataset(Path(flags["data_root"], name)).train for name in SOURCE_NAMES]
    gmh.tune_process(preallocate=True)
    write_pretrained_model(Path(flags["out"]).expanduser(), pretrain_model(sources, recipe))


if __name__ == "__main__":
    defaults = dataclasses.asdict(Recipe())
    script_flags = [
        Flag("data_root", str, f"A directory that contains {', '.join(SOURCE_NAMES)}.", required=True),
        Flag("out", str, "The .safetensors file to write.", required=True),
        Flag("overwrite", bool, "Replace --out if it exists.", False),
        *(Flag(name, type(defaults[name]), text, defaults[name]) for name, text in _RECIPE_HELP.items()),
    ]
    launch_command(Command(write_pretrained, script_flags))
