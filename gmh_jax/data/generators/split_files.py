"""Writes directories of splits."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from gmh_jax.data.triples import Triple
from gmh_jax.errors import InputError, format_option


def create_empty_directory(directory: Path) -> Path:
    """Creates and returns `directory`. Raises InputError if it exists and is not an empty directory."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(
            f"{directory} already exists and is not an empty directory. Choose another {format_option('out')}."
        )
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def write_split_directory(directory: Path, splits: Mapping[str, Iterable[Triple]]) -> None:
    """Writes each of `splits` to NAME.txt in `directory`, which must be new or empty."""
    create_empty_directory(directory)
    for name, facts in splits.items():
        write_split(directory / f"{name}.txt", facts)


def write_split(path: Path, facts: Iterable[Triple]) -> None:
    """Writes `facts` as tab-separated UTF-8 without a header."""
    path.write_text("".join("\t".join(fact) + "\n" for fact in facts), "utf-8", newline="\n")
