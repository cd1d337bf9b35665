"""Synchronises the processes of a run. These calls are collective: all processes must make them in the same order."""

import contextlib
import functools
import ipaddress
import time
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from gmh_jax.errors import GmhError

_LOOPBACK_HOST_NAMES = ("localhost", "localhost6", "ip6-localhost", "ip6-loopback")


def initialise_distributed(coordinator_address: str, process_count: int, process_id: int) -> None:
    """Connects to the coordinator and waits for the other processes. Call it before anything runs on JAX."""
    jax.config.update("jax_enable_preemption_service", False)  # It would intercept SIGTERM.
    jax.distributed.initialize(
        coordinator_address,
        process_count,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator_address if is_loopback(coordinator_address) else None,
    )


def is_loopback(address: str) -> bool:
    """Returns whether `address`, HOST:PORT, is on the loopback interface, and so needs no listener on any other."""
    host = address.rpartition(":")[0].strip("[]").lower().rstrip(".")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.split(".")[0] in _LOOPBACK_HOST_NAMES or host.endswith(".localhost")


def is_leader() -> bool:
    """Returns whether this is process 0, the only one that writes files."""
    return jax.process_index() == 0


def all_gather_scalar(value: float) -> list[float]:
    """Returns the `value` of every process, in order of process id."""
    if jax.process_count() == 1:
        return [value]
    # The value is sent as two 32-bit words, since JAX would round a float64 to float32.
    words = multihost_utils.process_allgather(np.array([value], np.float64).view(np.uint32))
    return np.array(words).view(np.float64).ravel().tolist()


def get_leader_time() -> float:
    """Returns the leader's `time.monotonic()`, so that all processes make the same time-based decisions."""
    return all_gather_scalar(time.monotonic())[0]


def run_on_leader[**Arguments](write_fn: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorates `write_fn` to run only on the leader. The other processes wait, and raise a GmhError if it fails."""

    @functools.wraps(write_fn)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if jax.process_count() > 1:
            # Other processes may still be reading the files that `write_fn` replaces.
            multihost_utils.sync_global_devices("run_on_leader")
        try:
            if is_leader():
                write_fn(*args, **kwargs)
        except Exception:
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                _broadcast_failure(True)
            raise
        if _broadcast_failure(False):
            raise GmhError("Process 0 could not write the run directory. Its error message gives the cause.")

    return wrapper


def _broadcast_failure(has_failed: bool) -> bool:
    """Returns whether `has_failed` is true in any process."""
    return any(all_gather_scalar(has_failed))
