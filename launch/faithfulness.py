"""Measures how much a flow run's answers depend on the paths that it shows. docs/flow.md has the method."""

import json
from typing import Any

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import EXECUTION, PRETRAINED_DATA, RUN, Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.errors import InputError
lazy from gmh_jax.answers.faithfulness import measure_faithfulness


def print_faithfulness(flags: dict[str, Any]) -> None:
    """Deletes the facts of each top answer's paths, then as many facts of its other paths, and prints JSON."""
    if min(flags["answers"], flags["paths"]) < 1:
        raise InputError("--answers and --paths must be at least 1.")
    gmh.tune_process()
    reasoner = gmh.load(flags["run"], data=flags["data"], execution=flags["execution"])
    print(json.dumps(measure_faithfulness(reasoner, flags["split"], flags["answers"], flags["paths"])))


if __name__ == "__main__":
    script_flags = [
        Flag("split", str, "The held-out facts whose tail queries are searched.", "valid"),
        Flag("answers", int, "The maximum number of top answers to measure.", 200),
        Flag("paths", int, "The number of paths shown per answer.", 3),
    ]
    launch_command(Command(print_faithfulness, [RUN, PRETRAINED_DATA, *script_flags, EXECUTION]))
