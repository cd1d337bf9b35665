"""Atomic file replacement: a reader sees the old content or the new, never a partial file."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

STAGING_SUFFIX = ".partial"


@contextlib.contextmanager
def replace_atomically(path: Path, mode: int = 0o666, *, is_locked: bool = False) -> Iterator[Path]:
    """Yields an empty staging file, which is flushed to disk and renamed to `path` unless the block raises.

    Args:
      path: the file to create or replace. Its directory must exist.
      mode: the permission bits, before the umask.
      is_locked: whether the caller is the only writer of `path`. The staging file then has a fixed name, so that the
        next write reuses one that a killed process left.
    """
    staging_path = get_staging_path(path) if is_locked else path.with_name(f".{uuid.uuid4().hex}{STAGING_SUFFIX}")
    try:
        staging_path.touch(mode | 0o600)
        yield staging_path
        with staging_path.open("ab") as file:
            os.fsync(file.fileno())
        staging_path.replace(path)
    finally:
        staging_path.unlink(missing_ok=True)


def get_staging_path(path: Path) -> Path:
    """Returns the staging file of `replace_atomically(path, is_locked=True)`."""
    return path.with_name(f".{path.name}{STAGING_SUFFIX}")
