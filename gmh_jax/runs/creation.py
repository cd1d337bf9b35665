"""Creates or updates a run directory for training."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from gmh_jax.atomic_file import get_staging_path
from gmh_jax.data.permissions import requires_private_mode
from gmh_jax.errors import InputError, format_option
from gmh_jax.runs import files, schema
from gmh_jax.runs.directory import Run, read_manifest
from gmh_jax.runs.lock import LEASE_FILE, LOCK_FILE, lock_directory
from gmh_jax.runtime.distributed import run_on_leader

_INITIAL_FILES = (
    schema.NAMES_FILE,
    schema.FACTS_FILE,
    schema.LABELS_FILE,
    schema.ATTRIBUTES_FILE,
    schema.MANIFEST_FILE,
)


@contextlib.contextmanager
def acquire_run_directory(run: Run, stored: Run | None = None, *, is_extended: bool = False) -> Iterator[None]:
    """Creates or updates the directory of `run`, and locks it against other trainings until the block ends.

    Args:
      run: the run to train.
      stored: the run that the directory held when the settings of `run` were chosen.
      is_extended: whether `run` has a larger budget than `stored`, so that finished stages continue training.
    """
    with contextlib.ExitStack() as stack:
        _prepare_directory(run, stored, is_extended, stack)
        yield


@run_on_leader
def _prepare_directory(run: Run, stored: Run | None, is_extended: bool, stack: contextlib.ExitStack) -> None:
    _create_and_lock(run, stack)
    manifest = read_manifest(run.path)
    if (manifest and manifest.settings) != (stored and stored.settings):
        raise InputError(f"Another process has just trained into {format_option('out', run.path)}. Try again.")
    if stored is None:
        _write_initial_files(run)
        return
    if run.data.labels != stored.data.labels:
        files.write_json(run.path / schema.LABELS_FILE, run.data.labels)
    if os.access(run.path, os.W_OK):
        _write_attributes(run)
    if is_extended:
        _reopen_stages(run)
    if run.settings != stored.settings or not run.is_finished:
        _write_manifest(run)  # Last, so that an interrupted extension is repeated.


def _create_and_lock(run: Run, stack: contextlib.ExitStack) -> None:
    path, option = run.path, format_option("out", run.path)
    try:
        if path.exists() and not (path / schema.MANIFEST_FILE).exists() and not _is_unused(path):
            raise InputError(f"{option} exists and is not a run directory. Choose a new or empty directory.")
        path.mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK):  # A finished run may be read-only.
            stack.enter_context(lock_directory(path))
            if requires_private_mode(path, run.data.source_paths):
                path.chmod(path.stat().st_mode & ~0o077)
    except OSError as error:
        raise InputError(f"Cannot write {option}: {error.strerror}. Choose another directory.") from None


def _is_unused(path: Path) -> bool:
    """Whether `path` is an empty directory, or that of a training that was killed before it wrote the manifest."""
    if not path.is_dir():
        return False
    entries = set(path.iterdir())
    expected_entries = {path / LOCK_FILE, path / LEASE_FILE, *_list_initial_paths(path)}
    return not entries or (path / LOCK_FILE in entries and entries <= expected_entries)


def _list_initial_paths(directory: Path) -> list[Path]:
    return [path for name in _INITIAL_FILES for path in (directory / name, get_staging_path(directory / name))]


def _write_initial_files(run: Run) -> None:
    """Writes the manifest last, since its presence marks a valid run."""
    names, facts = schema.encode_dataset(run.data)
    try:
        (run.path / schema.LABELS_FILE).unlink(missing_ok=True)
        files.write_json(run.path / schema.NAMES_FILE, names)
        files.write_arrays(run.path / schema.FACTS_FILE, facts)
        if run.data.labels:
            files.write_json(run.path / schema.LABELS_FILE, run.data.labels)
        _write_attributes(run)
        _write_manifest(run)
    except BaseException:
        for path in _list_initial_paths(run.path):
            path.unlink(missing_ok=True)
        raise


def _write_attributes(run: Run) -> None:
    path = run.path / schema.ATTRIBUTES_FILE
    if run.data.attributes:
        files.write_arrays(path, *schema.encode_attributes(run.data.attributes))
    else:
        path.unlink(missing_ok=True)


def _reopen_stages(run: Run) -> None:
    """Marks the run unfinished. A scorer that was copied from another run stays finished."""
    (run.path / schema.RESULT_FILE).unlink(missing_ok=True)
    for stage in (run.model_stage, *(() if run.settings.scorer_digest else run.ensemble_stages)):
        stage.reopen()


def _write_manifest(run: Run) -> None:
    manifest = schema.Manifest(run.data.digest, run.option_names, run.data.origin, run.settings)
    files.write_json(run.path / schema.MANIFEST_FILE, schema.encode_manifest(manifest))
