"""Fits a walker's readout to the searches of its trained policy."""

import time
from functools import partial

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from gmh_jax.calibration.linear_ranking import RankingExamples, fit_ranking_weights
from gmh_jax.config import TrainingConfig
from gmh_jax.data.edge_index import EdgeIndex
from gmh_jax.data.triples import drop_unseen
from gmh_jax.evaluation.search import BatchRanker, pad_rows, require_finite_scores
from gmh_jax.evaluation.validation import ValidationSample
from gmh_jax.model import MASKED_SCORE, Batch, Report, Variables, World
from gmh_jax.runtime import sharding
from gmh_jax.runtime.cpu import get_gradient_compiler_options
from gmh_jax.training.update import TrainState, apply_gradients, make_optimiser, start
from gmh_jax.walker.ends import WalkEnds
from gmh_jax.walker.env import NO_TARGET
from gmh_jax.walker.hop import gather_tree
from gmh_jax.walker.model import WalkerModel
from gmh_jax.walker.readout import (
    IDENTITY_WEIGHTS,
    NETWORK_WEIGHTS,
    compute_end_features,
    init_readout,
    readout_loss,
)

_CONFIG = TrainingConfig(epochs=4, batch_size=32, learning_rate=0.01, weight_decay=0.1, clip=1.0)
_OPTIMISER = make_optimiser(_CONFIG)
_MIN_STEPS = 100
_WARMUP_STEPS = 20
_TIMED_STEPS = 10

_init_readout = jax.jit(init_readout)
_compute_features = jax.jit(jax.vmap(compute_end_features, in_axes=(None, 0)))


def fit_readout(ranker: BatchRanker, examples: np.ndarray, validation: ValidationSample, seed: int) -> Variables:
    """Trains the readout's network on `examples`, and fits its linear weights to `validation`.

    Args:
      ranker: a walker with its trained policy. Member 0 of its ensemble, if it has one, is the scorer of all facts.
      examples: [examples, 4]: head, relation, target, and an ensemble member that was not trained on the fact.
      validation: may be empty.
      seed: of the initial parameters, the hidden edges and the batches.
    """
    init_key, search_key = jax.random.split(jax.random.key(seed))
    readout = jax.device_get(_init_readout(init_key, ranker.world.graph))
    ends = search_ends(ranker, examples, search_key)
    network, num_relations = train_network(readout["network"], ends, examples[:, 2], seed), len(readout["weights"])
    weights = np.tile(NETWORK_WEIGHTS, (num_relations, 1))
    if len(triples := drop_unseen(validation.triples)):
        queries = np.column_stack([triples[:, :2], np.full((len(triples), 2), (NO_TARGET, 0), np.int32)])
        ranking_examples = make_ranking_examples(
            network, search_ends(ranker, queries, search_key), triples, validation.edges
        )
        if len(ranking_examples.relation):
            weights = fit_ranking_weights(
                ranking_examples, NETWORK_WEIGHTS, np.tile(IDENTITY_WEIGHTS, (num_relations, 1))
            )
    return {"network": network, "weights": weights}


def compile_and_time_readout(ranker: BatchRanker, examples: np.ndarray) -> float:
    """Compiles the programs of `fit_readout`, and returns the seconds of its updates for each of `examples`."""
    key = jax.random.key(0)
    network = jax.device_get(_init_readout(key, ranker.world.graph)["network"])
    ends = search_ends(ranker, np.resize(examples, (_CONFIG.batch_size, 4)), key)
    batch = np.zeros((1, _CONFIG.batch_size), int)
    _compute_features(network, gather_tree(ends, batch[0]))
    _run_updates(network, ends, examples[:, 2], batch)
    start_time = time.monotonic()
    _run_updates(network, ends, examples[:, 2], batch.repeat(_TIMED_STEPS, 0))
    return (time.monotonic() - start_time) / _TIMED_STEPS * _count_steps(len(examples)) / len(examples)


def search_ends(ranker: BatchRanker, examples: np.ndarray, key: Array) -> WalkEnds:
    """Returns the ends of each of `examples` [examples, 4], as NumPy arrays."""
    inputs, mesh = (*ranker.replicated_inputs, key), sharding.get_mesh()

    def search_slice(batch_size: int, start: int) -> WalkEnds:
        rows = examples[start : start + batch_size]
        ends = jax.device_get(_search_batch(ranker.model, mesh, inputs, Batch(*pad_rows(rows, batch_size).T)))
        require_finite_scores(np.isfinite(ends.log_prob))
        return jax.tree.map(lambda leaf: leaf[: len(rows)], ends)

    return WalkEnds(*map(np.concatenate, zip(*ranker.map_batches(search_slice, len(examples)), strict=True)))


def train_network(network: Variables, ends: WalkEnds, targets: np.ndarray, seed: int) -> Variables:
    """Returns the parameters `network` after training on those of the `targets` that are among their `ends`."""
    rows = np.flatnonzero(_match_targets(ends, targets).any(1))
    if not len(rows):
        return network
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(rows) for _ in range(_CONFIG.epochs)])
    return _run_updates(network, ends, targets, np.resize(order, (_count_steps(len(rows)), _CONFIG.batch_size)))


def make_ranking_examples(
    network: Variables, ends: WalkEnds, triples: np.ndarray, answers: EdgeIndex
) -> RankingExamples:
    """Returns those of the `triples` whose target is among their `ends`. No other of the `answers` is a negative."""
    is_target = _match_targets(ends, triples[:, 2])
    rows = np.flatnonzero(is_target.any(1))
    is_answer = [
        np.isin(entities, answers.get_answers(*query))
        for entities, query in zip(ends.entity, triples[:, :2], strict=True)
    ]
    candidate_mask = is_target | ((ends.log_prob > MASKED_SCORE / 2) & ~np.array(is_answer))
    batches = np.resize(rows, (len(rows) // _CONFIG.batch_size + 1, _CONFIG.batch_size))
    features = np.concatenate([_compute_features(network, gather_tree(ends, indices)) for indices in batches])
    return RankingExamples(triples[rows, 1], features[: len(rows)], candidate_mask[rows], is_target[rows].argmax(1))


def _count_steps(example_count: int) -> int:
    return max(_CONFIG.epochs * example_count // _CONFIG.batch_size, _MIN_STEPS)


def _run_updates(network: Variables, ends: WalkEnds, targets: np.ndarray, batches: np.ndarray) -> Variables:
    """Takes one step on each row of `batches`, at a rate that rises and then falls linearly."""
    schedule = np.minimum(np.linspace(1, 0, len(batches)), np.arange(1, len(batches) + 1) / _WARMUP_STEPS)
    update = jax.jit(_update_network, compiler_options=get_gradient_compiler_options())
    state = jax.jit(start, static_argnums=1)({"params": network}, _OPTIMISER)
    for indices, factor in zip(batches, schedule.tolist(), strict=True):
        state = update(state, gather_tree(ends, indices), targets[indices], factor * _CONFIG.learning_rate)
    return jax.device_get(state.variables["params"])


def _match_targets(ends: WalkEnds, targets: np.ndarray) -> np.ndarray:
    return (ends.entity == targets[:, None]) & (ends.log_prob > MASKED_SCORE / 2)


@partial(jax.jit, static_argnums=(0, 1))
def _search_batch(
    model: WalkerModel, mesh: Mesh | None, inputs: tuple[Variables, World, Array], batch: Batch
) -> WalkEnds:
    def search_shard(inputs: tuple[Variables, World, Array], shard: Batch) -> WalkEnds:
        variables, world, key = inputs
        return model.search_training_ends(variables, world, shard, key)

    return sharding.map_shards(mesh, search_shard, inputs, batch)


def _update_network(state: TrainState, ends: WalkEnds, targets: Array, learning_rate: float) -> TrainState:
    def batch_loss(network: Variables) -> Array:
        return jax.vmap(partial(readout_loss, network))(ends, targets).mean()

    gradients = jax.grad(batch_loss)(state.variables["params"])
    return apply_gradients(state, gradients, Report({}, {}), learning_rate, optimiser=_OPTIMISER)
