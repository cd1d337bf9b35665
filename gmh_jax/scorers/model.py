"""An embedding scorer as a standalone `Model`."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import ScorerConfig
from gmh_jax.graph import Graph
from gmh_jax.model import (
    MASKED_SCORE,
    Batch,
    Paths,
    Report,
    SearchResult,
    SizeOptions,
    SparseRows,
    Variables,
    World,
    count_dense_parameters,
)
from gmh_jax.scorers.losses import sample_negatives, scorer_loss
from gmh_jax.scorers.networks import NETWORKS, Scorer


@dataclass(frozen=True)
class ScorerModel:
    """A scorer, as `gmh_jax.model.Model` describes it."""

    config: ScorerConfig
    has_paths: ClassVar[bool] = False
    is_inductive: ClassVar[bool] = False
    size_options: ClassVar[SizeOptions] = SizeOptions(weights=("dim",), training=("negatives",), search=("dim",))
    has_separable_loss: ClassVar[bool] = False

    def make_network(self, graph: Graph) -> Scorer:
        """Returns the unbound Flax module for the sizes of `graph`."""
        return NETWORKS[self.config.name](self.config, graph.num_entities, 2 * graph.num_relations)

    def init(self, key: Array, world: World) -> Variables:
        ids = jnp.zeros(1, jnp.int32)
        calibration = {"scale": jnp.ones((), jnp.float32), "shift": jnp.zeros((), jnp.float32)}
        return {**self.make_network(world.graph).init(key, ids, ids), "calibration": calibration}

    def loss(self, variables: Variables, world: World, batch: Batch, key: Array) -> tuple[Array, Report]:
        dropout_key, sample_key = jax.random.split(key)
        loss, collections = self.make_network(world.graph).apply(
            variables,
            world.graph.answers,
            batch,
            sample_key,
            self._get_excluded_entity(world, batch.head, batch.relation),
            method=scorer_loss,
            rngs={"dropout": dropout_key},
            mutable="batch_stats",
        )
        return loss, Report({}, dict(collections))

    def select_sparse_rows(self, world: World, batch: Batch, key: Array) -> SparseRows | None:
        if not self.config.sparse_updates or not self.config.samples_negatives(world.graph.num_entities):
            return None
        _, sample_key = jax.random.split(key)  # As in `loss`.
        negatives = sample_negatives(self.make_network(world.graph), sample_key)
        return SparseRows(("entity", "bias"), jnp.concatenate([batch.head, batch.target, negatives]))

    def search(
        self, variables: Variables, world: World, head: Array, relation: Array, hide_known: Array
    ) -> SearchResult[None]:
        scores = self.make_network(world.graph).bind(variables)(head, relation)
        excluded_entity = self._get_excluded_entity(world, head, relation)
        if excluded_entity is not None:
            scores = jnp.where(jnp.arange(world.graph.num_entities) == excluded_entity[:, None], MASKED_SCORE, scores)
        return SearchResult(scores, None)

    def trace_paths(self, world: World, trace: None, answers: Array, count: int) -> Paths:
        """Returns no paths."""
        empty_steps = jnp.zeros((*answers.shape, 0, 0), jnp.int32)
        return Paths(empty_steps, empty_steps, jnp.full((*answers.shape, 0), MASKED_SCORE))

    def estimate_loss_bytes(self, world: World) -> int:
        return 8 * self._count_training_candidates(world.graph)

    def estimate_search_bytes(self, world: World) -> int:
        return 8 * world.graph.num_entities + 512 * self.config.dim

    def count_multiplications(self, variables: Variables, world: World) -> tuple[int, int]:
        dense_count = count_dense_parameters(variables["params"], ("entity", "relation", "bias"))
        return (
            dense_count + self.config.dim * self._count_training_candidates(world.graph),
            dense_count + self.config.dim * world.graph.num_entities,
        )

    def _count_training_candidates(self, graph: Graph) -> int:
        return self.config.negatives if self.config.samples_negatives(graph.num_entities) else graph.num_entities

    def _get_excluded_entity(self, world: World, head: Array, relation: Array) -> Array | None:
        """Returns each query's head if it may not be the answer, else -1. Returns None without `hide_head`."""
        return jnp.where(world.graph.is_reflexive[relation], -1, head) if self.config.hide_head else None
