"""Tests and benchmarks the accelerator path on this machine's GPU. `make device` runs it."""

import json
from pathlib import Path
from typing import Any

from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import DATA_ROOT, Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.data.readers.options import parse_names
from gmh_jax.errors import GmhError
lazy from gmh_jax.experiments.device_job import list_cases, run_job


def run_device_job(flags: dict[str, Any]) -> None:
    """Appends a line of JSON to --out for the tests and for each benchmark, and fails if any of them failed."""
    cases = list_cases()
    if flags["data"]:
        cases = [case for case in cases if case.dataset in parse_names(flags["data"])]
    if flags["models"]:
        cases = [case for case in cases if case.options["model"] in parse_names(flags["models"])]
    data_root = Path(flags["data_root"]) if flags["data_root"] else None
    failure_count = 0
    with Path(flags["out"]).open("a") as results_file:
        for record in run_job(cases, data_root, 60 * flags["max_minutes"], flags["tests"]):
            print(json.dumps(record), file=results_file, flush=True)
            print(json.dumps({name: value for name, value in record.items() if "kernels" not in name}), flush=True)
            failure_count += record.get("error", "timeout") != "timeout"
    if failure_count:
        raise GmhError(f"{failure_count} of the records in {flags['out']} have an error.")


if __name__ == "__main__":
    job_flags = [
        Flag("out", str, "The JSON Lines file to append the results to.", "device-results.jsonl"),
        Flag("max_minutes", float, "The time limit. Unfinished benchmarks are recorded as a timeout.", 7.5),
        Flag("tests", str, "The tests to run, as pytest's -k expression.", "gpu"),
        Flag("data", str, "Run only the benchmarks on these comma-separated datasets."),
        Flag("models", str, "Run only the benchmarks of these comma-separated models."),
    ]
    launch_command(Command(run_device_job, [DATA_ROOT, *job_flags]))
