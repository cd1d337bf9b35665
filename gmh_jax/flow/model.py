"""Flow's implementation of the protocol `gmh_jax.model.Model`, which documents the methods."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import FlowConfig
from gmh_jax.flow.attribution import MIN_BEAM_SIZE, best_paths
from gmh_jax.flow.fusion import FlowLogProbs, fuse_scores, make_default_weights
from gmh_jax.flow.groups import View, hide
from gmh_jax.flow.loss import flow_loss
from gmh_jax.flow.network import init_params
from gmh_jax.flow.params import sample_combined_params
from gmh_jax.flow.propagate import Flow, Plan, plan, propagate
from gmh_jax.graph import sample_mirror_hiding, sample_pair_hiding
from gmh_jax.model import MASKED_SCORE, Batch, Paths, Report, SearchResult, SizeOptions, Variables, World
from gmh_jax.ops.assertions import disable_assertions
from gmh_jax.ops.indexing import estimate_first_occurrence_slots
from gmh_jax.ops.profile import get_profile


class Trace(NamedTuple):
    """The intermediate values of a search. Every array has a first axis [queries]."""

    flow: Flow
    log_probs: FlowLogProbs


@dataclass(frozen=True)
class FlowModel:
    """Flow. If `World.ensemble` is set, `search` fuses flow's scores with the scorer's; `loss` never reads it."""

    config: FlowConfig
    has_paths: ClassVar[bool] = True
    is_inductive: ClassVar[bool] = True
    has_separable_loss: ClassVar[bool] = True
    size_options: ClassVar[SizeOptions] = SizeOptions(("dim",), ("edges", "frontier"), ("widen", "edges", "frontier"))

    @disable_assertions()
    def init(self, key: Array, world: World) -> Variables:
        num_relations, profile_size = world.get_groups().basis.shape
        sample = sample_combined_params if self.config.pretrained else init_params
        params = sample(key, self.config.hops, self.config.dim, num_relations, profile_size)
        return {"params": params, "fusion": jnp.asarray(make_default_weights(num_relations))}

    def loss(self, variables: Variables, world: World, batch: Batch, key: Array) -> tuple[Array, Report]:
        config, graph, groups = self.config, world.graph, world.get_groups()
        sizes = self._make_plan(world, budget_multiplier=1)

        def query_loss(head: Array, relation: Array, target: Array, fold: Array) -> tuple[Array, dict[str, Array]]:
            hide_pair = sample_pair_hiding(key, head, target, config.hide_pairs)
            hide_mirrors = sample_mirror_hiding(key, head, target, config.hide_mirrors)
            hidden = hide(groups, head, relation, target, hide_pair, graph.mirror_classes, hide_mirrors)
            flow = propagate(variables["params"], View(groups, hidden, fold), head, relation, sizes)
            is_entity = flow.frontier.entity < graph.num_entities
            is_known = graph.answers.contains(graph.answers.find_range(head, relation), flow.frontier.entity)
            return flow_loss(flow, target, is_entity & ~is_known, config.mass_weight)

        loss, metrics = jax.tree.map(jnp.mean, jax.vmap(query_loss)(*batch))
        return loss, Report(metrics, {})

    def select_sparse_rows(self, world: World, batch: Batch, key: Array) -> None:
        """Returns None, since no parameter belongs to an entity."""

    @disable_assertions()
    def search(
        self, variables: Variables, world: World, head: Array, relation: Array, hide_known: Array
    ) -> SearchResult[Trace]:
        graph = world.graph
        sizes = self._make_plan(world, self.config.widen)
        propagate_query = partial(propagate, variables["params"], View(world.get_groups()), sizes=sizes)
        flow = jax.vmap(propagate_query)(head, relation)
        is_allowed = (jnp.arange(graph.num_entities) != head[:, None]) | graph.is_reflexive[relation, None]
        is_known = graph.answers.build_mask(graph.answers.find_range(head, relation))
        log_probs = _compute_log_probs(flow, is_allowed & ~is_known)
        unfused_scores = jnp.where(is_allowed, log_probs.entity, MASKED_SCORE)
        trace = Trace(flow, log_probs)
        if world.ensemble is None:
            return SearchResult(unfused_scores, trace)
        scores = fuse_scores(variables["fusion"], world, log_probs, head, relation)
        return SearchResult(jnp.where(is_allowed, scores, MASKED_SCORE), trace, unfused_scores)

    @disable_assertions()
    def trace_paths(self, world: World, trace: Trace, answers: Array, count: int) -> Paths:
        def trace_query(inputs: tuple[Flow, Array]) -> Paths:
            return best_paths(*inputs, count)

        batch_size = get_profile().max_parallel_paths // max(count, MIN_BEAM_SIZE) or None
        return jax.lax.map(trace_query, (trace.flow, answers), batch_size=batch_size)

    def estimate_loss_bytes(self, world: World) -> int:
        num_stored_hops = self.config.hops if get_profile().unroll_hops else 1
        return 2 * self._estimate_propagation_bytes(world, 1, num_stored_hops)

    def estimate_search_bytes(self, world: World) -> int:
        return self._estimate_propagation_bytes(world, self.config.widen, 1) + 40 * world.graph.num_entities

    def count_multiplications(self, variables: Variables, world: World) -> tuple[int, int]:
        params = variables["params"]
        count_per_entity = params["hops"]["update"].size + params["readout"]["hidden"].size
        training_budget = self._make_plan(world, budget_multiplier=1).later_hops
        search_budget = self._make_plan(world, self.config.widen).later_hops
        return count_per_entity * training_budget.num_entities, count_per_entity * search_budget.num_entities

    def _make_plan(self, world: World, budget_multiplier: int) -> Plan:
        frontier, edges = self.config.frontier * budget_multiplier, self.config.edges * budget_multiplier
        return plan(world.get_groups(), frontier, edges, self.config.vote_edges)

    def _estimate_propagation_bytes(self, world: World, budget_multiplier: int, num_stored_hops: int) -> int:
        dim, num_relations = self.config.dim, len(world.get_groups().basis)
        _, num_edges, num_entities = self._make_plan(world, budget_multiplier).later_hops
        activation_size = num_edges * (2 * dim + 16) + num_entities * (num_relations + 8 * dim)
        deduplication_size = estimate_first_occurrence_slots(num_edges + num_entities, world.graph.num_entities)
        hop_record_size = 5 * num_edges + 4 * dim * num_entities + 2 * dim * num_relations
        vote_size = 48 * self._make_plan(world, budget_multiplier).vote_edges
        total_size = num_stored_hops * activation_size + self.config.hops * hop_record_size
        return 4 * (total_size + deduplication_size + vote_size)


def count_trained_relations(variables: Variables) -> int:
    """Returns the number of relations, without inverses, that `variables` store weights for."""
    return len(variables["params"].get("query", ())) // 2


def _compute_log_probs(flow: Flow, candidate_mask: Array) -> FlowLogProbs:
    """Normalises a batch's logits over `candidate_mask` [queries, entities], and scatters them by entity id."""
    query_index = jnp.arange(len(candidate_mask))[:, None]
    entity = flow.frontier.entity
    is_candidate = candidate_mask.at[query_index, entity].get(mode="fill", fill_value=False)
    log_normaliser = jnp.logaddexp(jax.nn.logsumexp(jnp.where(is_candidate, flow.logit, MASKED_SCORE), -1), 0)
    scores = jnp.full(candidate_mask.shape, MASKED_SCORE)
    scores = scores.at[query_index, entity].set(flow.logit - log_normaliser[:, None], mode="drop")
    return FlowLogProbs(scores, -log_normaliser, candidate_mask)
