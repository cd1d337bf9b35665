"""An output file that the user names. It is validated before the work starts, and written atomically."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from gmh_jax.atomic_file import replace_atomically
from gmh_jax.data.permissions import requires_private_mode
from gmh_jax.errors import InputError, format_option

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Destination:
    """A validated output path. `check_destination` returns one."""

    path: Path
    is_private: bool = False  # Whether only its owner may read it.

    @property
    def suffix(self) -> str:
        """The lower-case file name suffix, which selects the format."""
        return self.path.suffix.lower()

    @contextlib.contextmanager
    def open_staged(self) -> Iterator[Path]:
        """Yields a staging file that replaces `path` unless the block raises. It is no more accessible than `path`."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        mode = self.path.stat().st_mode & 0o777 if self.path.exists() else 0o666
        with replace_atomically(self.path, mode & 0o700 if self.is_private else mode) as staging_path:
            yield staging_path

    def write_text(self, text: str) -> None:
        """Replaces the file with `text`, in UTF-8."""
        with self.open_staged() as staging_path:
            staging_path.write_text(text, "utf-8", newline="\n")


def check_destination(
    out: PathLike | None,
    suffixes: Collection[str],
    overwrite: bool,
    source_paths: Collection[Path] = (),
    option_name: str = "out",
) -> Destination | None:
    """Validates the option `out`, without creating anything.

    Args:
      out: the file to write. For None, the result is None.
      suffixes: the allowed file name suffixes, in lower case.
      overwrite: whether `out` may be an existing file that is not empty.
      source_paths: the input files. The destination is private if other users cannot read one of them.
      option_name: the name of `out` in error messages.

    Raises:
      InputError: `out` has another suffix, would be overwritten, or is not writable.
    """
    if out is None:
        return None
    path = Path(out).expanduser()
    option = format_option(option_name, out)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{option} must end in {' or '.join(suffixes)}.")
    if path.exists() and not path.is_file():
        raise InputError(f"{option} is not a file. Choose another name.")
    if path.exists() and path.stat().st_size and not overwrite:
        remedy = format_option("overwrite", True)
        raise InputError(f"{option} exists. Choose another name, or add {remedy} to replace it.")
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"Cannot write {option} in {directory}. Choose another directory.")
    return Destination(path, requires_private_mode(path, source_paths))
