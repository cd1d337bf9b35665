"""Sends updates to the device: one at a time over the CPU's threads, or many in one scan on an accelerator."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from gmh_jax.config import TrainingConfig
from gmh_jax.model import Batch, Model, World, count_bytes
from gmh_jax.ops.profile import get_profile
from gmh_jax.runtime import sharding
from gmh_jax.runtime.cpu import get_gradient_compiler_options, get_thread_count, map_threads
from gmh_jax.training.step import compute_batch_gradients, get_compiled_config, run_update
from gmh_jax.training.update import TrainState, apply_gradients, make_optimiser

_MIN_SLICE_SIZE = 4
_DISPATCH_BYTES = 64 * 2**30
"""The working memory of one dispatch's updates together. It bounds how long a dispatch delays a checkpoint."""


class MemberInputs(NamedTuple):
    """The inputs that stay constant while one model trains. Members differ in their values, but not their shapes."""

    key: Array
    world: World
    examples: Any  # [examples, 4]: head, relation, target and fold.


class Update(NamedTuple):
    example_indices: np.ndarray  # [batch_size]
    learning_rate: float


class UpdateSchedule(NamedTuple):
    """The updates of one dispatch. Each field starts with [members, steps]."""

    example_indices: Any
    learning_rate: Any
    is_active: Any  # False at the steps that pad a member's updates.


TrainStates = tuple[TrainState, ...]


class Dispatcher(NamedTuple):
    """`run(states, updates)` consumes each member's state, and applies up to `max_steps` updates to it.

    It returns the new states, and metrics that reshape to [members, max_steps], without waiting for the device.
    """

    run: Callable[[TrainStates, Sequence[Sequence[Update]]], tuple[TrainStates, dict[str, Array]]]
    max_steps: int


def compile_dispatcher(
    model: Model,
    config: TrainingConfig,
    states: TrainStates,
    inputs: Sequence[MemberInputs],
    batch_size: int,
    steps_between_validations: int,
) -> Dispatcher:
    """Compiles the updates of one or more members.

    Args:
      model, config: shared by all members.
      states: each member's, replicated on all devices.
      inputs: each member's, with `examples` on the host.
      batch_size: a multiple of the device count.
      steps_between_validations: a dispatch's length is chosen to nearly divide this, so that few steps are padding.
    """
    config = get_compiled_config(config)
    if len(states) == 1 and get_profile().max_steps_per_dispatch == 1:
        return _compile_single_update(model, config, states[0], inputs[0], batch_size)
    step_bytes = len(states) * batch_size * model.estimate_loss_bytes(inputs[0].world) + count_bytes(states)
    step_limit = min(max(_DISPATCH_BYTES // step_bytes, 1), get_profile().max_steps_per_dispatch)
    max_steps = math.ceil(steps_between_validations / math.ceil(steps_between_validations / step_limit))
    shape = (max(len(member.examples) for member in inputs), 4)
    device_inputs = [member._replace(examples=jax.device_put(np.resize(member.examples, shape))) for member in inputs]
    device_inputs = sharding.replicate(device_inputs)

    def make_schedule(updates: Sequence[Sequence[Update]]) -> UpdateSchedule:
        shape = (len(updates), max_steps)
        indices, rates = np.zeros((*shape, batch_size), np.int32), np.zeros(shape, np.float32)
        for member, member_updates in enumerate(updates):
            for step, update in enumerate(member_updates):
                indices[member, step], rates[member, step] = update
        return UpdateSchedule(indices, rates, np.arange(max_steps) < np.array(list(map(len, updates)))[:, None])

    compiled = _compile(
        scan_updates.lower(model, config, sharding.get_mesh(), states, device_inputs, make_schedule([[]] * len(states)))
    )
    return Dispatcher(lambda states, updates: compiled(states, device_inputs, make_schedule(updates)), max_steps)


@partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def scan_updates(
    model: Model,
    config: TrainingConfig,
    mesh: Mesh | None,
    states: TrainStates,
    inputs: Sequence[MemberInputs],
    schedule: UpdateSchedule,
) -> tuple[TrainStates, dict[str, Array]]:
    """Runs one dispatch as one program: a scan over the steps, under a `vmap` over the members."""

    def train_member(state: TrainState, member: MemberInputs, schedule: UpdateSchedule) -> tuple[TrainState, Any]:
        def apply_update(state: TrainState, step: UpdateSchedule) -> tuple[TrainState, dict[str, Array]]:
            batch = Batch(*member.examples[step.example_indices].T)
            return run_update(model, config, mesh, state, member.key, member.world, batch, *step[1:])

        return jax.lax.scan(apply_update, state, schedule)

    if len(states) == 1:
        state, metrics = train_member(states[0], inputs[0], _select_member(schedule, 0))
        return sharding.constrain_replicated(mesh, ((state,), metrics))
    stacked, metrics = jax.vmap(train_member)(_stack_members(states), _stack_members(inputs), schedule)
    return sharding.constrain_replicated(
        mesh, (tuple(_select_member(stacked, index) for index in range(len(states))), metrics)
    )


def _compile_single_update(
    model: Model, config: TrainingConfig, state: TrainState, member: MemberInputs, batch_size: int
) -> Dispatcher:
    key, world = sharding.replicate((member.key, member.world))
    max_slices = min(get_thread_count(), batch_size // _MIN_SLICE_SIZE) if model.has_separable_loss else 1
    slice_count = max((count for count in range(1, max_slices + 1) if batch_size % count == 0), default=1)
    template = Batch(*np.zeros((4, batch_size // slice_count), member.examples.dtype))
    if slice_count == 1:
        compiled = _compile(run_update.lower(model, config, sharding.get_mesh(), state, key, world, template, 0.0))
    else:
        compiled = _compile(_compute_batch_gradients.lower(model, config, (state, key, world), template))

    def run_dispatch(states: TrainStates, updates: Sequence[Sequence[Update]]) -> tuple[TrainStates, dict[str, Array]]:
        [state], [[update]] = states, updates
        batches = [Batch(*rows.T) for rows in np.split(member.examples[update.example_indices], slice_count)]
        if slice_count == 1:
            state, metrics = compiled(state, key, world, batches[0], update.learning_rate)
        else:
            slices = map_threads(lambda batch: jax.block_until_ready(compiled((state, key, world), batch)), batches)
            state, metrics = _apply_mean_gradient(config, state, list(slices), update.learning_rate)
        return (state,), metrics

    return Dispatcher(run_dispatch, 1)


_compute_batch_gradients = jax.jit(compute_batch_gradients, static_argnums=(0, 1))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _apply_mean_gradient(config: TrainingConfig, state: TrainState, slices: list[Any], learning_rate: float) -> Any:
    gradients, report = jax.tree.map(lambda *leaves: sum(leaves) / len(leaves), *slices)
    return apply_gradients(state, gradients, report, learning_rate, optimiser=make_optimiser(config)), report.metrics


def _compile(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    return lowered.compile(get_gradient_compiler_options() or None)


def _stack_members[Tree](trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _select_member[Tree](stacked: Tree, index: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], stacked)
