"""The execution profile: every choice that depends on the kind of device and changes no result beyond rounding."""

import contextlib
from dataclasses import dataclass

import jax

from gmh_jax.config import EXECUTION_MODES
from gmh_jax.errors import InputError, format_option


@dataclass(frozen=True)
class ExecutionProfile:
    """Selects the implementations of the primitives in `gmh_jax.ops`, and how work is dispatched.

    Attributes:
      name: the value of the option `execution` that selects it.
      dynamic_control_flow: skip padding with loops and branches that depend on the data. XLA's GPU runtime reads each
        such condition back to the host, so accelerators compute the padding and mask it.
      unroll_hops: unroll the scan over the hops, and store every hop's activations for the backward pass.
      max_dense_table_rows: up to this many rows, actions are scored by a product with the whole embedding table.
      max_addresses_per_id: duplicate ids are found by direct addressing if that takes at most this many slots per id.
      use_threads: split batches among the CPU's cores.
      max_steps_per_dispatch: the maximum number of updates in one compiled call.
      stack_scorers: train a scorer and its fold copies under one `vmap`.
      max_search_batch_size: the maximum number of queries per device in one search.
      max_parallel_paths: flow traces `max_parallel_paths // paths_per_answer` queries at once, or all if that is 0.
    """

    name: str
    dynamic_control_flow: bool
    unroll_hops: bool
    max_dense_table_rows: int
    max_addresses_per_id: int
    use_threads: bool
    max_steps_per_dispatch: int
    stack_scorers: bool
    max_search_batch_size: int
    max_parallel_paths: int


CPU = ExecutionProfile(
    name="cpu",
    dynamic_control_flow=True,
    unroll_hops=False,
    max_dense_table_rows=1024,
    max_addresses_per_id=64,
    use_threads=True,
    max_steps_per_dispatch=1,
    stack_scorers=False,
    max_search_batch_size=256,
    max_parallel_paths=1,
)
ACCELERATOR = ExecutionProfile(
    name="accelerator",
    dynamic_control_flow=False,
    unroll_hops=True,
    max_dense_table_rows=65_536,
    max_addresses_per_id=1024,
    use_threads=False,
    max_steps_per_dispatch=32,
    stack_scorers=True,
    max_search_batch_size=512,
    max_parallel_paths=256,
)

# Unlike a ContextVar, this is part of jit's cache key.
_active_profile = jax.make_user_context(None)


def get_device() -> jax.Device:
    """Returns the device of `jax.default_device`, or else the first local one."""
    device = jax.config.values["jax_default_device"]
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def get_profile() -> ExecutionProfile:
    """Returns the profile of the enclosing `use_profile`, or else the default for the device's platform."""
    return _active_profile.value or (CPU if get_device().platform == "cpu" else ACCELERATOR)


def use_profile(execution: ExecutionProfile | str) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which the calling thread traces and dispatches under `execution`.

    Args:
      execution: a profile, "cpu", "accelerator", or "auto" for `get_profile()`.
    """
    if not isinstance(execution, ExecutionProfile):
        if execution not in EXECUTION_MODES:
            choices = ", ".join(EXECUTION_MODES)
            raise InputError(f"{format_option('execution')} must be one of {choices}, not {execution!r}.")
        execution = {CPU.name: CPU, ACCELERATOR.name: ACCELERATOR}.get(execution) or get_profile()
    return _active_profile(execution)
