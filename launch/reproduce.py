"""Runs an experiment of the GMH or MultiHop paper by name. docs/experiments.md has the results."""

from pathlib import Path
from typing import Any

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import DATA_ROOT, EXECUTION, Flag, list_option_flags
from gmh_jax.cli.main import launch_command
from gmh_jax.data.readers.options import parse_names
from gmh_jax.errors import InputError
from gmh_jax.experiments.catalogue import EXPERIMENTS, Experiment
lazy from gmh_jax.experiments.figure import write_figure
lazy from gmh_jax.experiments.runner import Runner
lazy from gmh_jax.experiments.tables import format_tables
lazy from gmh_jax.ops.profile import use_profile

_OPTION_FLAGS = [flag for flag in list_option_flags() if flag.name not in ("model", "seed")]


def reproduce_experiment(flags: dict[str, Any]) -> None:
    """Trains an experiment's missing runs, prints its tables, and writes the tables and figures into --out."""
    experiment = _select_experiment(flags["experiment"], flags["systems"])
    if flags["seeds"] < 1:
        raise InputError(f"--seeds must be at least 1, not {flags['seeds']}.")
    gmh.tune_process()
    output_directory = Path(flags["out"]).expanduser()
    data_root = Path(flags["data_root"]).expanduser() if flags["data_root"] else None
    options = {flag.name: flags[flag.name] for flag in _OPTION_FLAGS if flags[flag.name] is not None}
    runner = Runner(output_directory, flags["seeds"], options, data_root)
    for dataset in parse_names(flags["data"] or experiment.datasets):
        with use_profile(flags["execution"]):
            results = runner.run_experiment(experiment, dataset)
        dataset_name = Path(dataset).name
        file_stem = f"{flags['experiment']}-{dataset_name}"
        title = f"{experiment.description}, on {dataset_name} ({experiment.split}; seeds: {flags['seeds']}; {options})"
        report = f"{title}\n\n{format_tables(experiment, results)}"
        (output_directory / f"{file_stem}.md").write_text(report, "utf-8")
        write_figure(experiment, results, output_directory / f"{file_stem}.svg")
        print(report, flush=True)


def _select_experiment(name: str, systems: str | None) -> Experiment:
    """Returns the experiment `name`, restricted to the comma-separated `systems` if they are set."""
    if name not in EXPERIMENTS:
        raise InputError(f"--experiment must be one of {', '.join(EXPERIMENTS)}, not {name!r}.")
    experiment = EXPERIMENTS[name]
    system_names = parse_names(systems or list(experiment.systems))
    if not set(system_names) <= set(experiment.systems):
        raise InputError(f"--systems must be among {', '.join(experiment.systems)}, not {systems!r}.")
    return experiment._replace(systems={system: experiment.systems[system] for system in system_names})


if __name__ == "__main__":
    experiment_flags = [
        Flag("experiment", str, f"One of {', '.join(EXPERIMENTS)}.", required=True),
        Flag("out", str, "The directory of the runs, tables and figures. Experiments can share it.", required=True),
        Flag("seeds", int, "The number of runs of each system, with seeds from 0.", 1),
        Flag("data", str, "Comma-separated benchmarks or paths that replace the experiment's datasets."),
        DATA_ROOT,
        EXECUTION,
        Flag("systems", str, "Run only these comma-separated systems of the experiment."),
    ]
    launch_command(Command(reproduce_experiment, [*experiment_flags, *_OPTION_FLAGS]))
