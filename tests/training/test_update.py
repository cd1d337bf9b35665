import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import random

from gmh_jax.config import TrainingConfig
from gmh_jax.model import Batch, Report
from gmh_jax.training.batches import iterate_batch_indices
from gmh_jax.training.update import make_optimiser, start, update


@pytest.mark.parametrize("num_microbatches", [1, 3])
def test_update_follows_whole_batch_gradient_for_any_microbatch_count(num_microbatches):
    def loss(variables, world, batch, key):
        return ((variables["params"] - batch.target) ** 2).mean(), Report({"head": batch.head.mean()}, {})

    batch, optimiser = Batch(*np.arange(24).reshape(4, 6)), optax.sgd(1.0)
    state = start({"params": jnp.float32(0)}, optimiser)
    state, metrics = update(
        state, random.key(0), None, batch, 0.25, loss=loss, optimiser=optimiser, num_microbatches=num_microbatches
    )
    assert float(state.variables["params"]) == pytest.approx(0.25 * 2 * batch.target.mean())
    chex.assert_trees_all_close(metrics, {"loss": (batch.target**2).mean(), "head": 2.5}, rtol=1e-5)


@pytest.mark.parametrize(("optimiser", "rate"), [(optax.adam(0.1), 1.0), (make_optimiser(TrainingConfig()), 0.1)])
def test_update_descends_with_optax_adam_and_make_optimiser(optimiser, rate):
    def loss(variables, world, batch, key):
        return (variables["params"] - 3) ** 2, Report({}, {})

    state = start({"params": jnp.float32(0)}, optimiser)
    state, _ = update(state, random.key(0), None, None, rate, loss=loss, optimiser=optimiser)
    assert float(state.variables["params"]) == pytest.approx(0.1, rel=1e-3)


def test_iterate_batch_indices_covers_every_example_in_new_order_each_epoch():
    stream = iterate_batch_indices(10, 4, seed=0)
    first, second = (np.concatenate([next(stream) for _ in range(3)]).tolist() for _ in range(2))
    assert set(first) == set(second) == set(range(10))
    assert first != second
