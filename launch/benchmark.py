"""Measures training and evaluation rates and peak memory. docs/performance.md has the commands and the figures."""

import json
import resource
import sys
from typing import Any

import jax

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import DATA, EXECUTION, SCORER, Flag, list_option_flags, select_options
from gmh_jax.cli.main import launch_command
from gmh_jax.errors import InputError
from gmh_jax.experiments import speed
from gmh_jax.experiments.workload import make_workload
from gmh_jax.ops.profile import use_profile


def run_benchmark(flags: dict[str, Any]) -> None:
    """Times the update step and the search with untrained weights, excluding compilation, and prints JSON."""
    if flags["steps"] < 1:
        raise InputError(f"--steps must be at least 1, not {flags['steps']}.")
    if flags["tune_process"]:
        gmh.tune_process()
    data = gmh.load_dataset(flags["data"])
    options = select_options(flags)
    with use_profile(flags["execution"]):
        workload = make_workload(data, options, flags["scorer"])
        timer = speed.UpdateTimer(workload)
        training_seconds = timer.measure_query_seconds(flags["steps"])
    search_seconds = speed.measure_search_seconds(workload.ranker, data, flags["steps"])
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak_flops = speed.measure_peak_flops() * jax.device_count()
    training_flops, search_flops = speed.count_flops(workload.ranker)
    result = {
        "model": workload.settings.model,
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "train_queries_per_second": round(1 / training_seconds),
        "evaluate_queries_per_second": round(1 / search_seconds),
        "train_queries_at_floor": round(peak_flops / training_flops),
        "evaluate_queries_at_floor": round(peak_flops / search_flops),
        "product_gflops": round(peak_flops / 1e9),
        "first_step_seconds": round(timer.first_dispatch_seconds, 1),
        "peak_host_gb": round(peak_bytes / 1e9, 2),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    benchmark_flags = [
        Flag("steps", int, "Timed dispatches; their median is reported.", 10),
        Flag("tune_process", bool, "Apply `gmh_jax.tune_process`, as the command line does.", True),
    ]
    launch_command(Command(run_benchmark, [DATA, SCORER, EXECUTION, *benchmark_flags, *list_option_flags()]))
