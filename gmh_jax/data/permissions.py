"""Decides whether an output needs owner-only permissions because it derives from private files."""

import dataclasses
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from gmh_jax.data.dataset import Dataset


def add_source_paths(data: Dataset, source: object) -> Dataset:
    """Returns `data` with `source` among its `source_paths`, if `source` names an existing file or directory."""
    if not isinstance(source, str | os.PathLike) or not (path := Path(source).expanduser()).exists():
        return data
    return dataclasses.replace(data, source_paths=(*data.source_paths, path.resolve()))


def requires_private_mode(output: Path, source_paths: Iterable[Path]) -> bool:
    """Returns whether other users cannot read one of `source_paths`, apart from directories that contain `output`."""
    output = output.resolve()
    for source in filter(Path.exists, source_paths):
        files = [file for file in source.iterdir() if file.is_file()] if source.is_dir() else []
        for path in (*files, source, *source.parents):
            if output.is_relative_to(path) and output != path:
                break  # This directory and its ancestors protect `output` as much as they protect `source`.
            permission = stat.S_IXOTH if path.is_dir() else stat.S_IROTH
            if not path.stat().st_mode & permission:
                return True
    return False
