"""Searching, selecting and deduplicating by index."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.ops.profile import get_profile

_HASH_MULTIPLIER = np.uint32(0x9E3779B1)
_HASH_BUCKETS_PER_ID = 8
_MIN_TOP_K_BLOCK_SIZE = 8
_MAX_TOP_K_BLOCK_SIZE = 32


def gather_clipped(values: Array, *indices: Array) -> Array:
    """Returns `values[indices]` with clipped indices, which saves the selects that negative indices need."""
    return values.at[indices].get(mode="clip", wrap_negative_indices=False)


def binary_search(values: Array, start: Array, stop: Array, key: Array, depth: int) -> Array:
    """Returns the first index in `range(start, stop)` whose value is at least `key`, or `stop`.

    Args:
      values: [n], ascending within the range.
      start, stop, key: broadcast against each other.
      depth: a static bound with `stop - start < 2 ** depth`.
    """

    def halve_range(step: Array, index: Array) -> Array:
        probe = index + (1 << (depth - 1 - step))
        return jnp.where((probe <= stop) & (values[probe - 1] < key), probe, index)

    unroll = not get_profile().dynamic_control_flow
    return jax.lax.fori_loop(0, depth, halve_range, start + jnp.zeros_like(key), unroll=unroll)


def select_top_k(values: Array, k: int) -> tuple[Array, Array]:
    """Returns `jax.lax.top_k(values, k)` of floats [..., n], with ties in index order and no gradient.

    The `k` largest values lie in the `k` blocks with the largest maxima, so long rows are never fully sorted.
    """
    values = jax.lax.stop_gradient(values)
    *batch_shape, length = values.shape
    block_size = min(_MAX_TOP_K_BLOCK_SIZE, 1 << (length // k).bit_length() // 2)
    if block_size < _MIN_TOP_K_BLOCK_SIZE:
        return jax.lax.top_k(values, k)
    window = (1,) * len(batch_shape) + (block_size,)
    padding = [(0, 0)] * len(batch_shape) + [(0, -length % block_size)]
    block_maxima = jax.lax.reduce_window(values, -jnp.inf, jax.lax.max, window, window, padding)
    block_starts = block_size * jnp.sort(select_top_k(block_maxima, k)[1], -1)
    candidates = (block_starts[..., None] + jnp.arange(block_size)).reshape(*batch_shape, -1)
    top_values, order = jax.lax.top_k(jnp.take_along_axis(values, candidates, -1, fill_value=-np.inf), k)
    return top_values, jnp.take_along_axis(candidates, order, -1)


def find_first_occurrences(ids: Array, id_limit: int) -> Array:
    """Returns the index at which each of `ids` [n] first occurs. The cost grows with n, not with `id_limit`."""
    profile = get_profile()
    if id_limit <= profile.max_addresses_per_id * len(ids):
        return _find_first_in_bucket(ids, id_limit)
    return _find_first_by_hashing(ids) if profile.dynamic_control_flow else _find_first_by_sorting(ids)


def estimate_first_occurrence_slots(id_count: int, id_limit: int) -> int:
    """Returns an upper bound of the 32-bit slots that `find_first_occurrences` allocates."""
    return min(id_limit, get_profile().max_addresses_per_id * id_count)


def _find_first_in_bucket(bucket: Array, bucket_count: int) -> Array:
    table = jnp.full(bucket_count, len(bucket))
    table = table.at[bucket].min(jnp.arange(len(bucket)), mode="drop", wrap_negative_indices=False)
    return gather_clipped(table, bucket)


def _find_first_by_hashing(ids: Array) -> Array:
    id_count = len(ids)
    bit_count = (_HASH_BUCKETS_PER_ID * id_count).bit_length()

    def resolve_buckets(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Resolves the first id of each bucket, with its duplicates. The others are hashed again."""
        first_index, multiplier = carry
        hashes = (ids.astype(jnp.uint32) * multiplier >> (32 - bit_count)).astype(jnp.int32)
        is_pending = first_index == id_count
        candidate = _find_first_in_bucket(jnp.where(is_pending, hashes, 1 << bit_count), 1 << bit_count)
        is_resolved = is_pending & (gather_clipped(ids, candidate) == ids)
        return jnp.where(is_resolved, candidate, first_index), multiplier * _HASH_MULTIPLIER

    initial_carry = jnp.full(id_count, id_count), jnp.array(_HASH_MULTIPLIER)
    return jax.lax.while_loop(lambda carry: (carry[0] == id_count).any(), resolve_buckets, initial_carry)[0]


def _find_first_by_sorting(ids: Array) -> Array:
    sorted_ids, order = jax.lax.sort_key_val(ids, jnp.arange(len(ids)))
    sorted_index = binary_search(sorted_ids, jnp.array(0), jnp.array(len(ids)), ids, len(ids).bit_length())
    return gather_clipped(order, sorted_index)
