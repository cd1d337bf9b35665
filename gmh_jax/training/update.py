"""The update step as a pure function, which runs under the caller's `jit`, and under `vmap` over seeds or rates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
lazy import chex

from gmh_jax.config import TrainingConfig
from gmh_jax.model import Batch, Report, Variables, World

LossFn = Callable[[Variables, World, Batch, Array], tuple[Array, Report]]
"""(variables, world, batch, key) -> (a scalar loss, its report)"""


class TrainState(NamedTuple):
    variables: Variables
    optimiser: optax.OptState
    step: Array  # An int32 scalar: the number of updates so far.


def make_optimiser(config: TrainingConfig) -> optax.GradientTransformation:
    """Builds AdamW with gradient clipping.

    Args:
      config: its `clip` and `weight_decay` are read.

    Returns:
      An optimiser with a learning rate of 1. `update` applies the rate, which may depend on the clock.
    """
    return optax.chain(
        optax.clip_by_global_norm(config.clip) if config.clip else optax.identity(),
        optax.scale_by_adam(),
        optax.add_decayed_weights(config.weight_decay) if config.weight_decay else optax.identity(),
        optax.scale(-1),
    )


def start(variables: Variables, optimiser: optax.GradientTransformation) -> TrainState:
    """Initialises training.

    Args:
      variables: a dictionary whose "params" is the pytree of float arrays to optimise.
      optimiser: any optax optimiser.

    Returns:
      The state at step 0.
    """
    chex.assert_type(jax.tree.leaves(variables["params"]), float)
    return TrainState(variables, optimiser.init(variables["params"]), jnp.zeros((), jnp.int32))


def update(
    state: TrainState,
    key: Array,
    world: World,
    batch: Batch,
    rate: Array | float,
    *,
    loss: LossFn,
    optimiser: optax.GradientTransformation,
    num_microbatches: int = 1,
) -> tuple[TrainState, dict[str, Array]]:
    """Takes one gradient step: params += rate * optimiser(grad(loss)).

    Args:
      state: from `start` or an earlier update.
      key: one PRNG key. `loss` gets `fold_in(key, state.step)`, so pass the same key at every step.
      world: passed to `loss`.
      batch: passed to `loss`; each field is [queries].
      rate: a scalar that multiplies the optimiser's step. Pass 1 if `optimiser` has a learning rate of its own.
      loss: see `LossFn`.
      optimiser: the one that was given to `start`.
      num_microbatches: static, and a divisor of the batch size. To save memory, the gradient is the mean over this
        many slices of the batch, computed in sequence under the same key.

    Returns:
      The new state, and the report's metrics with "loss".
    """
    chex.assert_rank([state.step, jnp.asarray(rate)], 0)
    gradients, report = compute_gradients(state, key, world, batch, loss=loss, num_microbatches=num_microbatches)
    return apply_gradients(state, gradients, report, rate, optimiser=optimiser), report.metrics


def compute_gradients(
    state: TrainState, key: Array, world: World, batch: Batch, *, loss: LossFn, num_microbatches: int = 1
) -> tuple[Any, Report]:
    """Returns the gradient of `loss` with respect to "params", and its report. The arguments are those of `update`."""
    step_key = get_step_key(key, state)

    def compute_loss(params: Any, batch: Batch) -> tuple[Array, Report]:
        value, report = loss(state.variables | {"params": params}, world, batch, step_key)
        return value, report._replace(metrics={"loss": value, **report.metrics})

    gradient_fn = jax.grad(compute_loss, has_aux=True)
    if num_microbatches > 1:
        chex.assert_is_divisible(len(batch.head), num_microbatches)
        mean = optax.microbatching.AccumulationType.MEAN
        gradient_fn = optax.microbatch(gradient_fn, 1, len(batch.head) // num_microbatches, mean)
    return gradient_fn(state.variables["params"], batch)


def get_step_key(key: Array, state: TrainState) -> Array:
    """Returns the key that the loss gets at `state.step`."""
    return jax.random.fold_in(key, state.step)


def apply_gradients(
    state: TrainState, gradients: Any, report: Report, rate: Array | float, *, optimiser: optax.GradientTransformation
) -> TrainState:
    """Returns the next state, given the results of `compute_gradients`."""
    updates, optimiser_state = optimiser.update(gradients, state.optimiser, state.variables["params"])
    params = jax.tree.map(lambda param, change: param + rate * change, state.variables["params"], updates)
    return TrainState(state.variables | report.collections | {"params": params}, optimiser_state, state.step + 1)
