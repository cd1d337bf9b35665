import chex
import jax
import jax.numpy as jnp
import numpy as np

from gmh_jax.ops.bucketing import map_rows

WIDTHS = (2, 8, 16)


def compute_row(width, params, row, sizes, index):
    values = jnp.where(jnp.arange(width) < sizes[index], jnp.tanh(params[:width] @ row), 0)
    return values, values.sum() ** 2


def test_map_rows_matches_vmap_values_and_gradients_over_many_chunks(device):
    rng, row_count = np.random.default_rng(0), 777
    sizes, source = rng.choice([0, 1, 2, 3, 7, 8, 16], row_count), rng.integers(50, size=row_count)
    params, rows = rng.normal(size=(16, 3)), rng.normal(size=(50, 3))
    loss_weights = rng.normal(size=(row_count, 16))

    def apply_map_rows(params, rows):
        return map_rows(compute_row, WIDTHS, sizes, params, rows, sizes, source)

    def apply_vmap(params, rows):
        batched_fn = jax.vmap(lambda row, index: compute_row(16, params, row, jnp.asarray(sizes), index))
        return batched_fn(rows[source], jnp.arange(row_count))

    def compute_gradients_and_outputs(apply_fn):
        def weighted_loss(params, rows):
            values, squares = apply_fn(params, rows)
            return (values * loss_weights).sum() + squares.mean(), (values, squares)

        return jax.jit(jax.grad(weighted_loss, (0, 1), has_aux=True))(params, rows)

    gradients, outputs = compute_gradients_and_outputs(apply_map_rows)
    expected_gradients, expected_outputs = compute_gradients_and_outputs(apply_vmap)
    chex.assert_trees_all_close(outputs, expected_outputs, atol=1e-4)
    chex.assert_trees_all_close(gradients, expected_gradients, atol=1e-3)


def test_map_rows_uses_smallest_sufficient_width_and_skips_empty_rows():
    @jax.jit
    def get_row_widths(sizes):
        return map_rows(lambda width, *_: jnp.array(width), WIDTHS, sizes, None, None, None)

    assert get_row_widths(np.array([0, 1, 2, 3, 16, 0, 8, 9])).tolist() == [0, 2, 2, 8, 16, 0, 8, 16]
