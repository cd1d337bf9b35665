"""Moves one query's probability mass by one hop, and prunes the edges and entities to a static budget."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from gmh_jax.flow.groups import View
from gmh_jax.flow.selection import expand_selection, select_within_budget
from gmh_jax.ops.indexing import find_first_occurrences, gather_clipped


class Budget(NamedTuple):
    """The static array sizes of one hop."""

    num_groups: int  # Edge groups that get a logit.
    num_edges: int  # Edges that are traversed.
    num_entities: int  # Entities in the next frontier.


class Frontier(NamedTuple):
    """The entities that a query has reached. Each field is [entities]; padding has the id `num_entities` and mass 0."""

    entity: Array
    mass: Array  # The probability that a walker is at the entity.


class Transitions(NamedTuple):
    """The edges and self-loops from one frontier to the next.

    The index of a pruned target is the length of the next frontier, which `segment_sum` drops.
    """

    source_index: Array  # [edges]: into the previous frontier.
    relation: Array  # [edges]
    group_size: Array  # [edges]
    gate: Array  # [edges]: the sigmoid of the edge's logit.
    mass: Array  # [edges]
    target_index: Array  # [edges]: into the next frontier.
    self_loop_mass: Array  # [previous entities]
    self_loop_index: Array  # [previous entities]: into the next frontier.


EdgeLogitFn = Callable[[Array, Array, Array], Array]
"""(source_index, relation, group_size) -> the logit of each edge of the group. All four are [groups]."""


def expand_frontier(
    view: View, frontier: Frontier, edge_logit_fn: EdgeLogitFn, self_loop_logit: Array, budget: Budget
) -> tuple[Frontier, Transitions]:
    """Splits each entity's mass by a softmax over its edges and its self-loop, and sums the mass by target.

    Edges are selected in descending mass per edge. That is low in a hub's large groups, so its small groups are
    selected first unless the logits favour the large ones.

    Args:
      view: the graph.
      frontier: the entities before the hop.
      edge_logit_fn: scores the edge groups.
      self_loop_logit: [entities], one for each entity of `frontier`.
      budget: the sizes of the results.

    Returns:
      The next frontier, and the transitions to it.
    """
    padding_id = view.groups.num_entities
    frontier_size = len(frontier.entity)
    group_count = jnp.where(frontier.entity < padding_id, view.count_groups(frontier.entity), 0)
    group_slots = expand_selection(frontier.mass, group_count, budget.num_groups)
    group = view.get_group(gather_clipped(frontier.entity, group_slots.segment), group_slots.offset)
    group_size = jnp.where(group_slots.is_used, group.size, 0)

    weight = jnp.exp(edge_logit_fn(group_slots.segment, group.relation, jnp.maximum(group_size, 1)))
    self_loop_weight = jnp.exp(self_loop_logit)
    total_weight = self_loop_weight + segment_sum(weight * group_size, group_slots.segment, frontier_size)
    mass_per_weight = frontier.mass / total_weight
    mass_per_edge = gather_clipped(mass_per_weight, group_slots.segment) * weight

    edge_slots = expand_selection(mass_per_edge, group_size, budget.num_edges)
    edge_group = group.take(edge_slots.segment)
    target = jnp.where(edge_slots.is_used, view.get_target(edge_group, edge_slots.offset), padding_id)
    edge_mass = jnp.where(edge_slots.is_used, gather_clipped(mass_per_edge, edge_slots.segment), 0)
    self_loop_mass = mass_per_weight * self_loop_weight

    candidates = Frontier(jnp.concatenate([frontier.entity, target]), jnp.concatenate([self_loop_mass, edge_mass]))
    next_frontier, next_index = _merge_candidates(candidates, padding_id, budget.num_entities)
    return next_frontier, Transitions(
        source_index=gather_clipped(group_slots.segment, edge_slots.segment),
        relation=edge_group.relation,
        group_size=edge_group.size,
        gate=gather_clipped(weight / (1 + weight), edge_slots.segment),
        mass=edge_mass,
        target_index=next_index[frontier_size:],
        self_loop_mass=self_loop_mass,
        self_loop_index=next_index[:frontier_size],
    )


def _merge_candidates(candidates: Frontier, padding_id: int, frontier_size: int) -> tuple[Frontier, Array]:
    """Returns the `frontier_size` distinct entities with the most mass, and each candidate's index among them."""
    candidate_index = jnp.arange(len(candidates.entity))
    # Each entity is represented by its first occurrence.
    first_index = find_first_occurrences(candidates.entity, padding_id + 1)
    entity_mass = segment_sum(jax.lax.stop_gradient(candidates.mass), first_index, len(candidate_index))
    is_representative = (first_index == candidate_index) & (candidates.entity < padding_id)
    selected_count = select_within_budget(entity_mass, is_representative.astype(jnp.int32), frontier_size)
    index = gather_clipped(jnp.where(selected_count > 0, jnp.cumsum(selected_count) - 1, frontier_size), first_index)
    entity = jnp.full(frontier_size, padding_id).at[index].min(candidates.entity, mode="drop")
    return Frontier(entity, segment_sum(candidates.mass, index, frontier_size)), index
