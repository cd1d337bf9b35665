"""Reads and atomically writes JSON and safetensors files, with errors that name the file."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from gmh_jax.atomic_file import replace_atomically
from gmh_jax.errors import GmhError, InputError
from gmh_jax.runs.schema import METADATA_KEY


@contextlib.contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Converts an OSError to a GmhError that names `path`."""
    try:
        yield
    except OSError as error:
        raise GmhError(
            f"Cannot write {path}: {error.strerror}. Earlier checkpoints are intact."
            " Once the file can be written, the same command resumes."
        ) from None


@contextlib.contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Converts a failure to read or decode `path` to an InputError that names it."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise make_corrupt_file_error(path, f"no key {error}" if isinstance(error, KeyError) else error) from None


def make_corrupt_file_error(path: Path, reason: object) -> InputError:
    return InputError(f"{path} is missing or damaged ({reason}). Restore it, or train again into a new directory.")


def write_bytes(path: Path, content: bytes) -> None:
    with report_write_errors(path):
        # A file in a private directory stays private when it is moved out.
        mode = 0o666 if path.parent.stat().st_mode & 0o077 else 0o600
        with replace_atomically(path, mode, is_locked=True) as staging_path:
            staging_path.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    with report_read_errors(path):
        return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Mapping[str, Any], metadata: Any = None) -> None:
    """Writes a safetensors file. `metadata` must be serialisable as JSON."""
    # safetensors silently corrupts arrays that are not contiguous.
    contiguous_arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    write_bytes(path, safetensors.numpy.save(contiguous_arrays, {METADATA_KEY: json.dumps(metadata)}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    """Returns the arrays and the metadata of a safetensors file."""
    with report_read_errors(path), safetensors.safe_open(path, "numpy") as file:
        return {key: file.get_tensor(key) for key in sorted(file.keys())}, json.loads(file.metadata()[METADATA_KEY])


def read_metadata(path: Path) -> Any:
    """Returns the metadata of a safetensors file, without loading its arrays."""
    with report_read_errors(path), safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()[METADATA_KEY])
