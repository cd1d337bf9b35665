"""Optimises the parameters that all graphs share."""

import dataclasses
import logging
import math
import time
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from gmh_jax.config import FlowConfig, TrainingConfig
from gmh_jax.flow.model import FlowModel
from gmh_jax.flow.params import FlowParams
from gmh_jax.flow.transfer import select_hops
from gmh_jax.model import Batch, Report, Variables, World
from gmh_jax.pretraining.corpus import Corpus
from gmh_jax.runtime.cpu import get_gradient_compiler_options, map_threads
from gmh_jax.training.schedule import TrainingSchedule
from gmh_jax.training.update import TrainState, apply_gradients, compute_gradients, start

_HOP_COUNTS = (3, 5)
"""Each batch has one equal part for each, so that the weights suit any number of hops."""
_LOG_INTERVAL = 500

_log = logging.getLogger(__name__)


def pretrain_params(
    params: FlowParams, corpus: Corpus, flow: FlowConfig, training: TrainingConfig, step_count: int, seed: int
) -> FlowParams:
    """Returns `params`, from `init_pretrained_params`, after `step_count` updates on random examples of `corpus`."""
    optimiser, key, rng = _make_optimiser(training), jax.random.key(seed), np.random.default_rng(seed)
    compute_part = jax.jit(_compute_part, static_argnums=0, compiler_options=get_gradient_compiler_options())

    @jax.jit
    def apply_parts(state: TrainState, parts: list[tuple[Any, Report]], rate: float) -> tuple[TrainState, Array]:
        gradients, report = jax.tree.map(lambda *leaves: sum(leaves) / len(leaves), *parts)
        return apply_gradients(state, gradients, report, rate, optimiser=optimiser), report.metrics["loss"]

    def run_part(state: TrainState, part: tuple[int, np.ndarray]) -> tuple[Any, Report]:
        config = dataclasses.replace(flow, hops=part[0])
        return jax.block_until_ready(compute_part(config, state, key, corpus.world, Batch(*corpus.examples[part[1]].T)))

    state, schedule = start({"params": params}, optimiser), TrainingSchedule(step_count, math.inf, 0, 0)
    losses, start_time = [], time.monotonic()
    for step in range(step_count):
        indices = rng.integers(len(corpus.examples), size=(len(_HOP_COUNTS), training.batch_size // len(_HOP_COUNTS)))
        parts = list(map_threads(partial(run_part, state), zip(_HOP_COUNTS, indices, strict=True)))
        state, loss = apply_parts(state, parts, schedule.get_learning_rate(training, step, 0))
        losses.append(loss)
        if len(losses) == _LOG_INTERVAL:
            _log.info("Step %d: loss %.3f after %.0f s.", step + 1, np.mean(losses), time.monotonic() - start_time)
            losses.clear()
    return jax.device_get(state.variables["params"])


def _make_optimiser(training: TrainingConfig) -> optax.GradientTransformation:
    """Returns Muon for the matrices and Adam for the rest, with a learning rate of 1."""

    def find_matrices(params: FlowParams) -> Any:
        axes = optax.contrib.MuonDimensionNumbers(-2, -1)
        return {
            name: jax.tree.map(lambda leaf: axes if leaf.ndim == 2 + (name == "hops") else None, group)  # noqa: B023
            for name, group in params.items()
        }

    muon = optax.contrib.muon(
        1.0, weight_decay=training.weight_decay, muon_weight_dimension_numbers=find_matrices, consistent_rms=0.2
    )
    return optax.chain(optax.clip_by_global_norm(training.clip), muon)


def _compute_part(config: FlowConfig, state: TrainState, key: Array, world: World, batch: Batch) -> tuple[Any, Report]:
    def flow_loss(variables: Variables, *arguments: Any) -> tuple[Array, Report]:
        return FlowModel(config).loss({"params": select_hops(variables["params"], config.hops)}, *arguments)

    return compute_gradients(state, key, world, batch, loss=flow_loss)
