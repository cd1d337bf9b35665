"""Times every command as a whole process and in Python. docs/performance.md has the commands and the figures."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import jax

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import DATA, SCORER, Flag, FlagValues, list_option_flags
from gmh_jax.cli.main import launch_command
from gmh_jax.config import SCORERS
from gmh_jax.data.triples import drop_unseen


def time_commands(flags: FlagValues) -> None:
    """Trains a run, uses it in each command, and prints the seconds of each command as a line of JSON.

    `cold` is the process with an empty compilation cache, and `warm` the process with the cache that `cold` left.
    `python` opens the run and makes the call with that cache, and `again` repeats the call.
    """
    training_options = {name: value for name, value in flags.items() if value is not None}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        run_directory = directory / "run"
        _set_compilation_cache(directory / "cache")
        gmh.tune_process()
        print_timings = partial(_print_timings, directory / "cache")

        data_options = {name: value for name, value in training_options.items() if name in ("data", "relations")}
        inspect_data = partial(gmh.inspect, flags["data"], relations=flags["relations"])
        print_timings("inspect", data_options, data_options, python=inspect_data)

        # The warm process needs its own run directory, or it would resume the finished run.
        cold_options = training_options | {"out": run_directory}
        warm_options = training_options | {"out": directory / "warm_run"}
        train_model = partial(gmh.train, progress=False, **training_options)
        print_timings("train", cold_options, warm_options, python=train_model)

        for command, options in _list_run_commands(gmh.load(run_directory), directory):
            call_method = _make_method_call(run_directory, command, options)
            process_options = options | {"run": run_directory}
            print_timings(command, process_options, process_options, python=call_method, again=call_method)


def _set_compilation_cache(cache_directory: Path) -> None:
    """Makes this process and its subprocesses cache every compiled program in `cache_directory`."""
    settings = {"jax_compilation_cache_dir": str(cache_directory), "jax_persistent_cache_min_compile_time_secs": 0}
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


def _print_timings(
    cache_directory: Path,
    command: str,
    cold_options: FlagValues,
    warm_options: FlagValues,
    **python_calls: Callable[[], object],
) -> None:
    """Empties the compilation caches, then times `command` in two processes and each of `python_calls`."""
    shutil.rmtree(cache_directory, ignore_errors=True)
    cache_directory.mkdir()
    jax.clear_caches()
    calls: dict[str, Callable[[], object]] = {
        "cold": partial(_run_process, command, cold_options),
        "warm": partial(_run_process, command, warm_options),
        **python_calls,
    }
    seconds = {name: _measure_seconds(call) for name, call in calls.items()}
    print(json.dumps({"command": command, **seconds}), flush=True)


def _make_method_call(run_directory: Path, method_name: str, options: FlagValues) -> Callable[[], object]:
    """Returns a function that calls a method of the Reasoner. Its first call also opens the run."""
    load_reasoner = cache(partial(gmh.load, run_directory))
    return lambda: getattr(load_reasoner(), method_name)(**options)


def _list_run_commands(reasoner: gmh.Reasoner, output_directory: Path) -> Iterator[tuple[str, FlagValues]]:
    """Yields the name and the options of each timed command that opens a run."""
    data = reasoner.data
    head, relation, tail = drop_unseen(data.get_split("test"))[0]
    query = {"head": data.entities[head], "relation": data.relations[relation]}
    yield "evaluate", {}
    yield "predict", query
    yield "explain", query | {"tail": data.entities[tail]}
    yield "complete", {"out": output_directory / "facts.csv", "overwrite": True, "max_queries": 2000}
    if reasoner.settings.model not in SCORERS:
        yield "rules", {}
    yield "report", {"out": output_directory / "report.html", "overwrite": True}


def _run_process(command: str, options: FlagValues) -> None:
    arguments = [f"--{name}={value}" for name, value in options.items()]
    process = subprocess.run([sys.executable, "-m", "gmh_jax", command, *arguments], capture_output=True, text=True)
    if process.returncode:
        raise gmh.GmhError(f"gmh {command} failed: {process.stderr[-2000:]}")


def _measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return round(time.perf_counter() - start_time, 3)


if __name__ == "__main__":
    relations_flag = Flag("relations", str, "The relations to train on, comma-separated.", default_help="all")
    launch_command(Command(time_commands, [DATA, SCORER, relations_flag, *list_option_flags()]))
