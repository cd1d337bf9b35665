"""Checks, without a GPU, the kernels that each model's programs would launch on an H100. `make gpu-compile` runs it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import DATA_ROOT, Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.config import MODELS
from gmh_jax.data.readers.options import parse_names
lazy from gmh_jax.experiments.gpu_compilation import summarise_workload
lazy from gmh_jax.experiments.workload import make_workload
lazy from gmh_jax.ops.profile import use_profile

_LIMITS = {"data_dependent_loops": 0, "conditionals": 0, "scratch_gb": 16}
_UPDATE_KERNEL_LIMITS = {("wn18rr", "gmh", "auto"): 600, ("wn18rr", "flow", "auto"): 1000}


def check_programs(flags: dict[str, Any]) -> None:
    """Prints each program's kernels, data-dependent loops and scratch memory as JSON, and fails above a limit."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    violations: list[str] = []
    for dataset in parse_names(flags["data"]):
        data = gmh.load_dataset(Path(flags["data_root"], dataset) if flags["data_root"] else dataset)
        for model in parse_names(flags["models"]):
            for preset in ("auto",) if model == "flow" else parse_names(flags["presets"]):
                with use_profile("accelerator"):
                    programs = summarise_workload(make_workload(data, {"model": model, "preset": preset}))
                print(json.dumps({"data": dataset, "model": model, "preset": preset, **programs}), flush=True)
                violations += _find_violations((dataset, model, preset), programs)
    if violations:
        raise gmh.GmhError("; ".join(violations))


def _find_violations(case: tuple[str, str, str], programs: dict[str, dict[str, float]]) -> Iterator[str]:
    """Yields a message for each count of `programs` above its limit. `case` is (dataset, model, preset)."""
    for program, counts in programs.items():
        limits = dict(_LIMITS)
        if program == "update" and case in _UPDATE_KERNEL_LIMITS:
            limits["kernels"] = _UPDATE_KERNEL_LIMITS[case]
        for name, limit in limits.items():
            if counts[name] > limit:
                yield f"{' '.join(case)} {program}: {name}={counts[name]} > {limit}"


if __name__ == "__main__":
    selection_flags = [
        Flag("data", str, "Comma-separated benchmarks.", "wn18rr,fb15k-237"),
        Flag("models", str, "Comma-separated models.", ",".join(MODELS)),
        Flag("presets", str, "Comma-separated presets.", "auto,paper"),
    ]
    launch_command(Command(check_programs, [DATA_ROOT, *selection_flags]))
