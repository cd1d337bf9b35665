"""Nearest-neighbour voting: entities that resemble a query's head propose their own answers.

A *key* is an edge of the head, and a *neighbour* shares keys with it. So a vote is the path head, key, neighbour,
answer. On a dense graph there are too many such paths for the network's hops, but here each costs only a scalar.
There are two channels: the keys of the first are the head's known answers, and those of the second are all its edges.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from gmh_jax.flow.groups import EdgeGroup, View
from gmh_jax.flow.selection import expand_selection, expand_sizes, select_within_budget
from gmh_jax.ops.indexing import find_first_occurrences, gather_clipped

CHANNEL_COUNT, ENTITY_FEATURE_COUNT, QUERY_FEATURE_COUNT = 2, 4, 2
"""Each channel describes each candidate by both kinds of feature, in this order."""
VOTE_FEATURE_COUNT = CHANNEL_COUNT * (ENTITY_FEATURE_COUNT + QUERY_FEATURE_COUNT)
_NEIGHBOUR_COUNT = 64
_MIN_KEY_COUNT, _EDGES_PER_KEY = 48, 64
_EPSILON = 1e-12


class Votes(NamedTuple):
    """One query's neighbours and their answers. From `collect_votes`, each field has a first axis [channels]."""

    path_relation: Array  # [neighbours, VOTE_HOPS]: through the best key that the neighbour shares.
    path_entity: Array  # [neighbours, 2]: that key's entity, and the neighbour.
    similarity: Array  # [neighbours], from 0 to 1. It is 0 for a neighbour without a vote.
    answer: Array  # [edges]; `num_entities` in an unused slot.
    neighbour_index: Array  # [edges]


def collect_votes(view: View, head: Array, relation: Array, key_weights: Array, max_edges: int) -> Votes:
    """Returns the votes for the query (`head`, `relation`).

    Args:
      view: the graph.
      head, relation: int scalars.
      key_weights: [relations], from 0 to 1: how much a shared edge of each relation adds to a similarity.
      max_edges: per channel, the edges that are followed to the neighbours, and again to their answers.
    """
    return jax.vmap(partial(_collect_channel_votes, view, head, relation, key_weights, max_edges))(
        jnp.array([False, True])
    )


def aggregate_votes(
    votes: Votes, view: View, head: Array, relation: Array, entity: Array, count: int
) -> tuple[Array, ...]:
    """Selects the `count` best answers that are neither in `entity` [n] nor known, and describes all n + `count`.

    Returns:
      The selected answers [count], padded with `num_entities`, and the features [n + count, channels * features].
    """
    padding_id, known_group = view.groups.num_entities, view.find_group(head, relation)
    offset = jnp.arange(min(votes.answer.shape[1], view.groups.max_edges))
    known = jnp.where(offset < known_group.size, view.get_target(known_group, offset), padding_id)
    ids, vote_start = jnp.concatenate([entity, known, votes.answer.ravel()]), len(entity) + len(known)
    first_index = find_first_occurrences(ids, padding_id + 1)

    weights = compute_vote_weights(votes.similarity)  # [channels, neighbours, 2]
    totals = weights.sum(1, keepdims=True)
    slot_weights = jax.vmap(gather_clipped)(weights / (totals + _EPSILON), votes.neighbour_index)
    vote_index = jnp.where(votes.answer < padding_id, first_index[vote_start:].reshape(votes.answer.shape), len(ids))
    fractions = jax.vmap(partial(segment_sum, num_segments=len(ids)))(slot_weights, vote_index)

    is_new = (first_index == jnp.arange(len(ids)))[vote_start:] & (ids[vote_start:] < padding_id)
    slots = expand_selection(fractions[:, vote_start:].mean((0, 2)), is_new.astype(jnp.int32), count)
    selected = jnp.where(slots.is_used, gather_clipped(ids, vote_start + slots.segment), padding_id)
    fractions = jnp.concatenate([fractions[:, : len(entity)], fractions[:, vote_start + slots.segment]], 1)

    best_similarity = votes.similarity.max(1)[:, None]
    columns = jnp.broadcast_arrays(
        *jnp.moveaxis(jnp.log(1 + 100 * fractions) / 3, -1, 0),
        2 * fractions[..., 1],
        2 * best_similarity * (fractions[..., 1] * totals[..., 1] + _EPSILON) ** (1 / 6),  # About the best voter's.
        2 * best_similarity,
        jnp.log(1 + totals[..., 0]) / 3,
    )
    return selected, jnp.stack(columns, -1).swapaxes(0, 1).reshape(len(entity) + count, -1)


def compute_vote_weights(similarity: Array) -> Array:
    """Returns [..., neighbours, 2]: the second and the sixth power of each similarity, relative to the largest."""
    square = (similarity / (similarity.max(-1, keepdims=True) + 1e-6)) ** 2
    return jnp.stack([square, square**3], -1)


def _collect_channel_votes(
    view: View, head: Array, relation: Array, key_weights: Array, max_edges: int, uses_all_edges: Array
) -> Votes:
    padding_id = view.groups.num_entities
    key_count = max(_MIN_KEY_COUNT, max_edges // _EDGES_PER_KEY)
    key_relation, key_entity, key_weight, sharers = _select_keys(
        view, head, relation, key_weights, key_count, uses_all_edges
    )
    followed_size = jnp.clip(max_edges - (jnp.cumsum(sharers.size) - sharers.size), 0, sharers.size)
    slots = expand_sizes(followed_size, max_edges)
    entity = jnp.where(slots.is_used, view.get_target(sharers.take(slots.segment), slots.offset), head)
    first_index = find_first_occurrences(entity, padding_id + 1)
    key_fraction = key_weight / (jnp.where(followed_size > 0, key_weight, 0).sum() + 1e-6)
    overlap = segment_sum(gather_clipped(key_fraction, slots.segment), first_index, max_edges)

    # A degree is cheaper to read than the size of a group, so it normalises the preselection in both channels.
    degree_ratio = (view.get_degree(head) + 1) / (view.get_degree(entity) + 1)
    is_candidate = (first_index == jnp.arange(max_edges)) & (entity != head)
    priority = overlap * jnp.sqrt(jnp.minimum(degree_ratio, 1))
    index, _, is_neighbour = expand_selection(priority, is_candidate.astype(jnp.int32), _NEIGHBOUR_COUNT)
    neighbour, key_index = gather_clipped(entity, index), gather_clipped(slots.segment, index)
    answers = view.find_group(neighbour, relation)
    answer_ratio = (view.count_edges(head, relation) + 1) / (answers.size + 1)
    size_ratio = jnp.where(uses_all_edges, gather_clipped(degree_ratio, index), answer_ratio)
    similarity = jnp.minimum(gather_clipped(overlap, index) * jnp.sqrt(size_ratio), 1)

    vote_count = select_within_budget(similarity, jnp.where(is_neighbour, answers.size, 0), max_edges)
    slots = expand_sizes(vote_count, max_edges)
    first_relation = gather_clipped(key_relation, key_index)
    relations = first_relation, view.groups.invert_relation(first_relation), relation
    return Votes(
        path_relation=jnp.stack(jnp.broadcast_arrays(*relations), -1),
        path_entity=jnp.stack([gather_clipped(key_entity, key_index), neighbour], -1),
        similarity=jnp.where(vote_count > 0, similarity, 0),
        answer=jnp.where(slots.is_used, view.get_target(answers.take(slots.segment), slots.offset), padding_id),
        neighbour_index=slots.segment,
    )


def _select_keys(
    view: View, head: Array, relation: Array, key_weights: Array, key_count: int, uses_all_edges: Array
) -> tuple[Array, Array, Array, EdgeGroup]:
    """Returns each key's relation, entity and weight, in descending weight, and the entities that share it."""
    offset = jnp.arange(view.groups.max_groups)
    groups = view.get_group(head, offset)
    size = jnp.where(
        (offset < view.count_groups(head)) & (uses_all_edges | (groups.relation == relation)), groups.size, 0
    )
    group_weight = jnp.where(uses_all_edges, gather_clipped(key_weights, groups.relation), 1)
    slots = expand_selection(group_weight / jnp.maximum(size, 1), size, key_count)
    group = groups.take(slots.segment)
    entity = view.get_target(group, slots.offset)
    sharers = view.find_group(entity, view.groups.invert_relation(group.relation))
    sharers = sharers._replace(size=jnp.where(slots.is_used, sharers.size, 0))
    weight = jnp.where(slots.is_used, gather_clipped(group_weight, slots.segment) / jnp.sqrt(sharers.size + 1), 0)
    order = jnp.argsort(-jax.lax.stop_gradient(weight))
    return jax.tree.map(lambda leaf: gather_clipped(leaf, order), (group.relation, entity, weight, sharers))
