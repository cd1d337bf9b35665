"""Fetches a benchmark ahead of time, for machines that train offline."""

from typing import Any

from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.data.benchmarks import fetch_benchmark, list_benchmark_names


def download_benchmark(flags: dict[str, Any]) -> None:
    """Downloads a benchmark into the cache, verifies it, and prints its directory."""
    print(fetch_benchmark(flags["name"].lower()))


if __name__ == "__main__":
    name_flag = Flag("name", str, f"One of {', '.join(list_benchmark_names())}.", required=True)
    launch_command(Command(download_benchmark, [name_flag]))
