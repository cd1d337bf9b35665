"""A `vmap` over rows of different sizes, such as walkers at entities of different degrees.

Accelerators run one masked `vmap` at the largest width. On a CPU, rows are bucketed by the smallest width that holds
them, and each bucket runs in fixed-size chunks for as long as it has rows. So a hub does not widen the other rows, and
rows of size 0 cost nothing. JAX cannot reverse a loop of unknown length, so the backward pass is a custom VJP: it
recomputes each chunk and applies its VJP.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.ops.profile import get_profile

RowFn = Callable[[int, Any, Any, Any, Array], Any]
"""(width, params, row, constants, index) -> outputs. It must not close over traced values: pass them as constants."""

_CHUNK_COUNT = 10
"""The number of chunks if all rows had the smallest width. More chunks mean less padding but more loop overhead."""


class _Layout(NamedTuple):
    sizes: Array  # [rows]
    source: Array | None  # [rows]
    constants: Any


def map_rows(
    row_fn: RowFn,
    widths: tuple[int, ...],
    sizes: Array,
    params: Any,
    rows: Any,
    constants: Any,
    source: Array | None = None,
) -> Any:
    """Stacks `row_fn(width, params, rows[source[i]], constants, i)` over i.

    Args:
      row_fn: gets a `width` of at least `sizes[i]`.
      widths: the static widths to choose from, ascending.
      sizes: int [n], the width that each row needs.
      params, rows: pytrees that get gradients.
      constants: a pytree that gets no gradient.
      source: [n] indices into `rows`; by default i itself.

    Returns:
      Outputs with the shapes of the widest call. Rows of size 0 are zero. Entries past a row's size are unspecified.
    """
    # A NumPy array could not be indexed by a traced row.
    params, rows, layout = jax.tree.map(jnp.asarray, (params, rows, _Layout(sizes, source, constants)))
    if get_profile().dynamic_control_flow:
        return _map_buckets(row_fn, widths, params, rows, layout)
    rows = rows if source is None else jax.tree.map(lambda leaf: leaf[layout.source], rows)
    batched_fn = jax.vmap(partial(row_fn, widths[-1]), in_axes=(None, 0, None, 0))
    outputs = batched_fn(params, rows, jax.lax.stop_gradient(layout.constants), jnp.arange(len(sizes)))
    return jax.tree.map(lambda leaf: jax.vmap(jnp.where)(layout.sizes > 0, leaf, jnp.zeros_like(leaf)), outputs)


def _fold_chunks(widths: tuple[int, ...], sizes: Array, body_fn: Callable[[int, Array, Any], Any], carry: Any) -> Any:
    """Runs `body_fn(width, indices, carry)` over all chunks. Indices that pad a chunk are out of range."""
    row_count = len(sizes)
    for previous_width, width in zip((0, *widths), widths, strict=False):
        chunk_size = min(row_count, max(8, max(row_count // _CHUNK_COUNT, 64) * widths[0] // width))
        in_bucket = (previous_width < sizes) & (sizes <= width)
        padded_row_count = -(-row_count // chunk_size) * chunk_size
        (row_indices,) = jnp.nonzero(in_bucket, size=padded_row_count, fill_value=row_count)

        def run_chunk(width: int, chunks: Array, index: Array, carry: Any) -> Any:
            return body_fn(width, chunks[index], carry)

        chunk_count = -(-in_bucket.sum() // chunk_size)
        chunks = row_indices.reshape(-1, chunk_size)
        carry = jax.lax.fori_loop(0, chunk_count, partial(run_chunk, width, chunks), carry)
    return carry


def _bind_chunk(
    row_fn: RowFn, width: int, rows: Any, layout: _Layout, indices: Array
) -> tuple[Callable[[Any, Any], Any], Any, Array]:
    """Returns one chunk's function of (params, its rows), those rows, and their indices in `rows`."""
    # Padding repeats a real row, so that it cannot introduce a NaN.
    indices = jnp.where(indices < len(layout.sizes), indices, indices[0])
    source = indices if layout.source is None else layout.source[indices]
    batched_fn = jax.vmap(partial(row_fn, width), in_axes=(None, 0, None, 0))
    return (
        lambda params, chunk_rows: batched_fn(params, chunk_rows, layout.constants, indices),
        jax.tree.map(lambda leaf: leaf[source], rows),
        source,
    )


def _make_chunk_index(indices: Array, chunk: Array) -> tuple[Array | slice, ...]:
    """Returns the index of `chunk` in an output of the largest width."""
    return (indices, *(slice(size) for size in chunk.shape[1:]))


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _map_buckets(row_fn: RowFn, widths: tuple[int, ...], params: Any, rows: Any, layout: _Layout) -> Any:
    def compute_chunk(width: int, indices: Array) -> Any:
        chunk_fn, chunk_rows, _ = _bind_chunk(row_fn, width, rows, layout, indices)
        return chunk_fn(params, chunk_rows)

    def write_chunk(width: int, indices: Array, outputs: Any) -> Any:
        return jax.tree.map(
            lambda output, chunk: output.at[_make_chunk_index(indices, chunk)].set(chunk, mode="drop"),
            outputs,
            compute_chunk(width, indices),
        )

    shapes = jax.eval_shape(partial(compute_chunk, widths[-1]), layout.sizes)
    return _fold_chunks(widths, layout.sizes, write_chunk, jax.tree.map(jnp.zeros_like, shapes))


def _map_buckets_fwd(
    row_fn: RowFn, widths: tuple[int, ...], params: Any, rows: Any, layout: _Layout
) -> tuple[Any, Any]:
    return _map_buckets(row_fn, widths, params, rows, layout), (params, rows, layout)


def _map_buckets_bwd(row_fn: RowFn, widths: tuple[int, ...], residuals: Any, cotangents: Any) -> tuple[Any, Any, None]:
    params, rows, layout = residuals

    def accumulate_gradients(width: int, indices: Array, gradients: Any) -> Any:
        chunk_fn, chunk_rows, source = _bind_chunk(row_fn, width, rows, layout, indices)
        outputs, vjp_fn = jax.vjp(chunk_fn, params, chunk_rows)
        chunk_cotangents = jax.tree.map(
            lambda cotangent, chunk: cotangent.at[_make_chunk_index(indices, chunk)].get(mode="fill", fill_value=0),
            cotangents,
            outputs,
        )
        param_gradients, row_gradients = vjp_fn(chunk_cotangents)
        return (
            jax.tree.map(jnp.add, gradients[0], param_gradients),
            jax.tree.map(lambda total, chunk: total.at[source].add(chunk), gradients[1], row_gradients),
        )

    zeros = jax.tree.map(jnp.zeros_like, (params, rows))
    param_gradients, row_gradients = _fold_chunks(widths, layout.sizes, accumulate_gradients, zeros)
    return param_gradients, row_gradients, None


_map_buckets.defvjp(_map_buckets_fwd, _map_buckets_bwd)
