"""Locks a run directory against a second training, also on file systems without `flock`."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from gmh_jax.errors import InputError, format_option

LOCK_FILE, LEASE_FILE = ".gmh.lock", ".gmh.lease"
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_SECONDS = 20.0
"""A lease that its holder has not renewed for this long is taken over, from any host."""


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Locks `directory`, or raises an InputError if one holds it already."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_acquire_lock(directory))
        except filelock.Timeout:
            raise InputError(
                f"Another process is training into {format_option('out', directory)}. Wait for it, or choose another."
            ) from None
        yield


def _acquire_lock(directory: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return filelock.FileLock(directory / LOCK_FILE, fallback_to_soft=False).acquire(blocking=False)
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
    (directory / LOCK_FILE).touch()
    return filelock.SoftFileLease(directory / LEASE_FILE, lease_duration=_LEASE_SECONDS).acquire(1.5 * _LEASE_SECONDS)
