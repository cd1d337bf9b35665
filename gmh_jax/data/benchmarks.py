"""Downloads public benchmarks into the cache, and verifies them against the checksums in benchmarks.toml."""

import functools
import logging
import os
import tomllib
from importlib import resources
from pathlib import Path
from typing import TypedDict

lazy import pooch

from gmh_jax.atomic_file import replace_atomically
from gmh_jax.data.cache import get_cache_directory
from gmh_jax.data.generators.split_files import write_split
from gmh_jax.data.readers.layouts import read_openke
from gmh_jax.errors import InputError, format_suggestion

_DEFAULT_HOST = "https://raw.githubusercontent.com"

_log = logging.getLogger(__name__)


class RemoteFile(TypedDict):
    path: str  # Relative to the download host.
    sha256: str


class Benchmark(TypedDict):
    credit: str
    files: dict[str, RemoteFile]  # By path within the benchmark's directory.


@functools.cache
def read_catalogue() -> dict[str, Benchmark]:
    return tomllib.loads(resources.files("gmh_jax.data").joinpath("benchmarks.toml").read_text("utf-8"))


def list_benchmark_names() -> list[str]:
    return list(read_catalogue())


def fetch_benchmark(name: str) -> Path:
    """Returns the benchmark's directory in the cache, after downloading any file that it lacks.

    $GMH_MIRROR overrides the download host.

    Raises:
      InputError: if `name` is unknown, a download fails, or a file has the wrong checksum.
    """
    catalogue = read_catalogue()
    if name not in catalogue:
        raise InputError(
            f"No benchmark is called {name!r}.{format_suggestion(name, catalogue)} Choose from: {', '.join(catalogue)}."
        )
    benchmark = catalogue[name]
    directory = get_cache_directory() / "data" / name
    missing_files = {}
    for file_name, file in benchmark["files"].items():
        path = directory / file_name
        if not path.exists():
            missing_files[path] = file
        elif pooch.file_hash(str(path), "sha256") != file["sha256"]:
            raise InputError(
                f"{path} does not have the benchmark's checksum. Move or delete it, and it will be downloaded again."
            )
    if missing_files:
        _log.info("Downloading %s into %s. Credit: %s.", name, directory, benchmark["credit"])
        _download_files(name, missing_files)
    if "openke/train2id.txt" in benchmark["files"] and not (directory / "graph.txt").exists():
        with replace_atomically(directory / "graph.txt") as staging_path:
            write_split(staging_path, read_openke(directory / "openke", None)["train"].iter_rows())
    return directory


def _download_files(benchmark_name: str, files: dict[Path, RemoteFile]) -> None:
    """Downloads `files`. On failure, the error lists those that remain, so that the user can supply them."""
    pooch.get_logger().setLevel(logging.WARNING)
    host = os.environ.get("GMH_MIRROR", _DEFAULT_HOST).rstrip("/")
    downloads = [(f"{host}/{file['path']}", path) for path, file in files.items()]
    for index, (url, path) in enumerate(downloads):
        try:
            pooch.retrieve(url, f"sha256:{files[path]['sha256']}", path.name, path.parent)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "does not match" in str(error) else type(error).__name__
            remaining = "".join(f"\n  {source}\n    as {destination}" for source, destination in downloads[index:])
            raise InputError(
                f"Could not download {url} ({cause}). To use {benchmark_name} offline, save{remaining}"
            ) from None
