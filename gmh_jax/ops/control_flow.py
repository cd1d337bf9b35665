"""Loops and branches whose form depends on the execution profile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.ops.profile import get_profile

_RANGE_BLOCK_SIZE = 16
_SEGMENT_BLOCK_SIZE = 128
_WIDE_CARRY_SIZE = 1000


def select_branch[Tree](predicate: Array, true_fn: Callable[[], Tree], false_fn: Callable[[], Tree]) -> Tree:
    """Returns `true_fn()` or `false_fn()` by the scalar `predicate`. Both may be evaluated."""
    if get_profile().dynamic_control_flow:
        return jax.lax.cond(predicate, true_fn, false_fn)
    return jax.tree.map(partial(jnp.where, predicate), true_fn(), false_fn())


def fold_range[Carry](body_fn: Callable[[Carry, Array], Carry], carry: Carry, length: Array, max_length: int) -> Carry:
    """Folds `body_fn(carry, offsets)` over blocks of offsets that cover `range(length)` once.

    Args:
      body_fn: must ignore offsets from `length` on.
      carry: the initial value.
      length: a scalar.
      max_length: a static upper bound of `length`.
    """
    if not get_profile().dynamic_control_flow:
        return body_fn(carry, jnp.arange(max_length))

    def fold_block(index: Array, carry: Carry) -> Carry:
        return body_fn(carry, index * _RANGE_BLOCK_SIZE + jnp.arange(_RANGE_BLOCK_SIZE))

    return jax.lax.fori_loop(0, -(-length // _RANGE_BLOCK_SIZE), fold_block, carry)


def fold_segments[Carry](
    body_fn: Callable[[Carry, Array, Array], Carry], carry: Carry, lengths: Array, max_length: int
) -> Carry:
    """Folds `body_fn(carry, segment, offset)` over blocks that cover each segment element once, in order.

    Args:
      body_fn: gets two arrays [rows, block_size], and must ignore offsets from their segment's length on.
      carry: the initial value.
      lengths: [rows, segments].
      max_length: a static upper bound of `lengths`.
    """
    row_count, segment_count = lengths.shape
    if not get_profile().dynamic_control_flow:
        positions = jnp.broadcast_to(jnp.arange(segment_count * max_length), (row_count, segment_count * max_length))
        return body_fn(carry, jax.lax.div(positions, max_length), jax.lax.rem(positions, max_length))
    stops = jnp.cumsum(lengths, -1)

    def fold_block(index: Array, carry: Carry) -> Carry:
        positions = index * _SEGMENT_BLOCK_SIZE + jnp.arange(_SEGMENT_BLOCK_SIZE)
        segment = jax.vmap(lambda row: jnp.searchsorted(row, positions, side="right"))(stops)
        segment = jnp.minimum(segment, segment_count - 1)
        return body_fn(carry, segment, positions - (stops - lengths)[jnp.arange(row_count)[:, None], segment])

    return jax.lax.fori_loop(0, -(-stops.max() // _SEGMENT_BLOCK_SIZE), fold_block, carry)


def should_peel_hops(num_hops: int, carry_size: int) -> bool:
    """Returns whether a rollout of `num_hops`, with `carry_size` numbers per walker, compiles each hop separately.

    A scan keeps a row for every walker at every hop, and each separate hop takes seconds to compile. On a CPU,
    peeling is faster for two hops, and for three if `carry_size` is large.
    """
    return get_profile().dynamic_control_flow and num_hops <= 2 + (carry_size > _WIDE_CARRY_SIZE)


def scan_hops(hop_fn: Callable[[Any, Any], Any], carry: Any, inputs: Any, *, rematerialise: bool = False) -> Any:
    """Returns `jax.lax.scan(hop_fn, carry, inputs)`.

    A rolled scan stores each residual of each hop with a separate kernel, so accelerators unroll it. A CPU instead
    recomputes the hops in the backward pass, if `rematerialise` is set.
    """
    if get_profile().unroll_hops:
        return jax.lax.scan(hop_fn, carry, inputs, unroll=True)
    return jax.lax.scan(jax.checkpoint(hop_fn, prevent_cse=False) if rematerialise else hop_fn, carry, inputs)
