"""One update of a model, with its batch sharded over the devices and split into microbatches that fit into memory."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from gmh_jax.config import TrainingConfig
from gmh_jax.model import Batch, Model, World
from gmh_jax.ops.precision import use_matmul_precision
from gmh_jax.runtime import sharding
from gmh_jax.runtime.memory import get_memory_budget
from gmh_jax.training import sparse
from gmh_jax.training.update import TrainState, apply_gradients, compute_gradients, get_step_key, make_optimiser, start

_MICROBATCH_BYTES, _MICROBATCH_FRACTION = 800 * 2**20, 0.25
"""The memory of one gradient: an upper bound for a CPU thread, and a fraction of the device's."""


def get_compiled_config(config: TrainingConfig) -> TrainingConfig:
    """Returns `config` with only the options that an update reads, so that other schedules share its trace."""
    return TrainingConfig(clip=config.clip, weight_decay=config.weight_decay, precision=config.precision)


@partial(jax.jit, static_argnums=(0, 1))
def init_train_state(model: Model, config: TrainingConfig, key: Array, world: World) -> TrainState:
    """Returns the state of `model` before its first update."""
    return start(model.init(key, world), make_optimiser(config))


@partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def run_update(
    model: Model,
    config: TrainingConfig,
    mesh: Mesh | None,
    state: TrainState,
    key: Array,
    world: World,
    batch: Batch,
    learning_rate: float,
    is_active: Array | None = None,
) -> tuple[TrainState, dict[str, Array]]:
    """Returns the updated state and the metrics. Where `is_active` is False, the state is returned unchanged."""
    rows = model.select_sparse_rows(world, batch, get_step_key(key, state))
    sparse_state = state if rows is None else sparse.gather_rows(state, rows)
    gradient_fn, inputs = partial(compute_batch_gradients, model, config), (sparse_state, key, world)
    if model.has_separable_loss:
        gradients, report = sharding.average_over_shards(mesh, gradient_fn, inputs, batch)
    else:
        gradients, report = sharding.constrain_replicated(
            mesh, gradient_fn(inputs, sharding.constrain_sharded(mesh, batch))
        )
    next_state = apply_gradients(sparse_state, gradients, report, learning_rate, optimiser=make_optimiser(config))
    if is_active is not None:
        next_state = jax.tree.map(partial(jnp.where, is_active), next_state, sparse_state)
    return sharding.constrain_replicated(
        mesh, (next_state if rows is None else sparse.scatter_rows(state, next_state, rows), report.metrics)
    )


def compute_batch_gradients(
    model: Model, config: TrainingConfig, inputs: tuple[TrainState, Array, World], batch: Batch
) -> Any:
    """Returns the gradient and the report of `batch`, for `inputs` = (state, key, world)."""
    # Microbatches change the result of a loss that is not separable, so their number must not depend on the device.
    budget = (
        get_memory_budget(_MICROBATCH_BYTES, _MICROBATCH_FRACTION) if model.has_separable_loss else _MICROBATCH_BYTES
    )
    batch_size = len(batch.head)
    min_count = min(max(math.ceil(batch_size * model.estimate_loss_bytes(inputs[2]) / budget), 1), batch_size)
    microbatch_count = next(count for count in range(min_count, batch_size + 1) if batch_size % count == 0)
    with use_matmul_precision(config.precision):
        return compute_gradients(*inputs, batch, loss=model.loss, num_microbatches=microbatch_count)
