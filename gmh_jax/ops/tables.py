"""Products with selected rows of an embedding table, for one walker under `vmap`."""

import jax.numpy as jnp
from jax import Array

from gmh_jax.ops.precision import matmul
from gmh_jax.ops.profile import get_profile

_MAX_PROJECTED_ROWS = 1024
"""A table of up to this many rows has fewer rows than a batch has walkers, so it is projected once for all."""


def prepare_projection(table: Array, matrix: Array) -> Array:
    """Returns the `projection` argument of `project_row`."""
    return table @ matrix if len(table) <= _MAX_PROJECTED_ROWS else matrix


def project_row(table: Array, projection: Array, row: Array) -> Array:
    """Returns `table[row] @ matrix`, where `projection` is `prepare_projection(table, matrix)`."""
    return projection[row] if len(table) <= _MAX_PROJECTED_ROWS else matmul(table[row], projection)


def dot_rows(table: Array, rows: Array, vector: Array, mask: Array) -> Array:
    """Returns `table[rows] @ vector`, of shape [n].

    Args:
      table: [row_count, row_size].
      rows: [n].
      vector: [row_size].
      mask: [n]. Where it is False, the result is unspecified and must get no gradient.
    """
    is_dense = len(table) <= get_profile().max_dense_table_rows
    operand = vector @ table.T if is_dense else table
    if get_profile().dynamic_control_flow:
        gathered = operand[rows]
    else:
        # Padding repeats one row. Out of range, it adds no colliding atomic updates to the gradient's scatter.
        gathered = operand.at[jnp.where(mask, rows, len(table))].get(mode="fill", fill_value=0)
    return gathered if is_dense else gathered @ vector


def estimate_dot_rows_size(row_count: int, row_size: int, selected_count: int) -> int:
    """Returns the number of temporary elements that `dot_rows` allocates per walker of a batch."""
    profile = get_profile()
    if profile.dynamic_control_flow or not row_size:
        return 0  # Degree buckets hold one chunk of walkers at a time.
    return row_count if row_count <= profile.max_dense_table_rows else selected_count * row_size
