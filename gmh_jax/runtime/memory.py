"""The device's memory limit, and the error for exceeding it."""

import contextlib
import functools
from collections.abc import Iterator

import jax
import psutil

from gmh_jax.errors import OutOfMemoryError
from gmh_jax.ops.profile import get_device
from gmh_jax.runtime.cgroup import read_memory_limit
from gmh_jax.runtime.cpu import get_thread_count

_ASSUMED_ACCELERATOR_BYTES = 8 * 2**30
"""Sizes batches on an accelerator whose allocator reports no limit."""


def get_memory_limit() -> int | None:
    """Returns the bytes that one device may use, or None if an accelerator does not report them."""
    device = get_device()
    return _get_host_limit() if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")


def get_memory_budget(max_cpu_bytes: int, fraction: float) -> int:
    """Returns the bytes that one compiled call should fill.

    Args:
      max_cpu_bytes: the size past which a CPU thread is no faster.
      fraction: the fraction of the device's memory to use. On a CPU it is divided among the threads.
    """
    budget = int(fraction * (get_memory_limit() or _ASSUMED_ACCELERATOR_BYTES))
    return min(budget // get_thread_count(), max_cpu_bytes) if get_device().platform == "cpu" else budget


@contextlib.contextmanager
def report_out_of_memory(activity: str, remedy: str) -> Iterator[None]:
    """Converts a failed allocation to an OutOfMemoryError whose message names `activity` and `remedy`."""
    try:
        yield
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        is_exhausted = isinstance(error, MemoryError) or any(
            marker in str(error) for marker in ("RESOURCE_EXHAUSTED", "Out of memory")
        )
        if not is_exhausted or isinstance(error, OutOfMemoryError):
            raise
        raise OutOfMemoryError(f"The device ran out of memory in {activity}. {remedy}") from error


@functools.cache
def _get_host_limit() -> int:
    physical_bytes = psutil.virtual_memory().total
    return min(physical_bytes, read_memory_limit() or physical_bytes)
