"""Allocates a static number of slots by priority. It avoids sorting, which on a CPU would dominate a hop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.ops.indexing import gather_clipped

_NUM_LEVELS = 384
"""Priorities are quantised to eight levels per power of two, from 1 down to 2 ** -48."""


class Slots(NamedTuple):
    """The selected elements of all segments. Each field is [budget], and unused slots come last."""

    segment: Array  # The index of the element's segment.
    offset: Array  # The index of the element within its segment.
    is_used: Array


def select_within_budget(priority: Array, segment_size: Array, budget: int) -> Array:
    """Distributes `budget` slots among segments in descending `priority`. Ties go to the lower index.

    Args:
      priority: float [segments], from 0 to 1. It gets no gradient.
      segment_size: int [segments], the slots that each segment requests.
      budget: the total number of slots.

    Returns:
      int [segments], the slots that each segment gets.
    """
    # A positive float's leading bits are its logarithm, rounded down.
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(priority).astype(jnp.float32), jnp.int32)
    level = jnp.clip((127 << 3) - (bits >> 20), 0, _NUM_LEVELS - 1)
    cutoff_level = (jnp.cumsum(jax.ops.segment_sum(segment_size, level, _NUM_LEVELS)) <= budget).sum()
    full_size = jnp.where(level < cutoff_level, segment_size, 0)
    tied_size = jnp.where(level == cutoff_level, segment_size, 0)
    return full_size + jnp.clip(budget - full_size.sum() - (jnp.cumsum(tied_size) - tied_size), 0, tied_size)


def expand_selection(priority: Array, segment_size: Array, budget: int) -> Slots:
    """Returns one slot for each element that `select_within_budget` selects, in segment order."""
    return expand_sizes(select_within_budget(priority, segment_size, budget), budget)


def expand_sizes(selected_size: Array, budget: int) -> Slots:
    """Returns `selected_size[i]` slots for each segment i. Their sum is at most `budget`."""
    segment_stop = jnp.cumsum(selected_size)
    slot_index = jnp.arange(budget)
    boundary_count = jnp.zeros(budget, jnp.int32).at[segment_stop].add(1, mode="drop")
    segment = jnp.minimum(jnp.cumsum(boundary_count), len(selected_size) - 1)
    is_used = slot_index < segment_stop[-1]
    offset = jnp.where(is_used, slot_index - gather_clipped(segment_stop - selected_size, segment), 0)
    return Slots(segment, offset, is_used)
