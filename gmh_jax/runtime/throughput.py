"""Measures how much faster this machine computes than the two CPU cores for which the default sizes were chosen."""

import math
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.ops.profile import get_device
from gmh_jax.runtime.cpu import get_thread_count, map_threads

_REFERENCE_ROWS_PER_SECOND = 25e6
"""The probe's rate on two cores of a recent server CPU."""
_CPU_ROW_COUNT = 2**15
_ACCELERATOR_ROW_COUNT = 2**21
_ROW_SIZE = 32
_CALLS_PER_THREAD = 4
_ROUND_COUNT = 5


def measure_speedup() -> int:
    """Returns the speedup of all devices together, rounded down to a power of two, and at least 1."""
    return 1 << max(math.floor(math.log2(measure_rows_per_second() / _REFERENCE_ROWS_PER_SECOND)), 0)


def measure_rows_per_second() -> float:
    """Returns the rate of a gather, a dense layer and a scatter, of which all models' hops consist."""
    is_cpu = get_device().platform == "cpu"
    row_count = _CPU_ROW_COUNT if is_cpu else _ACCELERATOR_ROW_COUNT
    indices = jax.device_put(np.random.default_rng(0).integers(row_count // 8, size=(2, row_count), dtype=np.int32))
    table = jax.device_put(np.full((row_count // 8, _ROW_SIZE), 0.01, np.float32))
    round_seconds = []
    call_count = _CALLS_PER_THREAD * get_thread_count()
    for _ in range(_ROUND_COUNT):
        start_time = time.perf_counter()
        list(map_threads(lambda _: _run_probe(table, indices).block_until_ready(), range(call_count)))
        round_seconds.append(time.perf_counter() - start_time)
    # A host's virtual CPU devices share its cores.
    device_count = jax.process_count() if is_cpu else jax.device_count()
    return device_count * call_count * row_count / min(round_seconds)


@jax.jit
def _run_probe(table: Array, indices: Array) -> Array:
    return jax.ops.segment_sum(jnp.tanh(table[indices[0]] @ table[:_ROW_SIZE]), indices[1], len(table))
