"""Adds the paths of an answer's nearest-neighbour votes to those that attribution finds among the hops.

The answer's relevance is split among the hops and each channel by how much the logit falls without their inputs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import VOTE_HOPS
from gmh_jax.flow import neighbours, network
from gmh_jax.flow.neighbours import CHANNEL_COUNT, ENTITY_FEATURE_COUNT, VOTE_FEATURE_COUNT
from gmh_jax.flow.propagate import Flow

_MIN_CONTRIBUTION = 1e-3
"""Any source with a path to the answer has this much, so that the answer shows one."""


class WeightedPaths(NamedTuple):
    """Paths to one answer, in descending relevance. An empty entry has the relevance 0."""

    relation: Array  # [paths, hops]
    entity: Array  # [paths, hops]
    relevance: Array  # [paths]


def merge_vote_paths(flow: Flow, answer: Array, hop_paths: WeightedPaths) -> WeightedPaths:
    """Returns the most relevant among `hop_paths` and the paths of the votes for `answer`, as many as `hop_paths`."""
    votes = flow.votes
    assert votes is not None
    path_count, hop_count = hop_paths.relation.shape
    # An unused slot holds no entity, so it never equals the answer.
    has_vote = jax.vmap(lambda index, is_answer: jnp.zeros(votes.similarity.shape[1], bool).at[index].max(is_answer))(
        votes.neighbour_index, votes.answer == answer
    )
    weights = jnp.where(has_vote, neighbours.compute_vote_weights(votes.similarity).sum(-1), 0)
    has_paths = jnp.append(hop_paths.relevance[0] > 0, weights.sum(1) > 0)
    shares = jnp.where(has_paths, _measure_contributions(flow, answer) + _MIN_CONTRIBUTION, 0)
    shares /= shares.sum() + network.EPSILON
    relevance = shares[1:, None] * weights / (weights.sum(1, keepdims=True) + network.EPSILON)

    self_loop = len(flow.first_hop.layer.relation)
    relation = votes.path_relation.reshape(-1, VOTE_HOPS)
    relation = jnp.pad(relation, ((0, 0), (0, hop_count - VOTE_HOPS)), constant_values=self_loop)
    entity = votes.path_entity.reshape(len(relation), -1)
    entity = jnp.pad(entity, ((0, 0), (0, hop_count - entity.shape[1])), constant_values=answer)
    relevance, index = jax.lax.top_k(jnp.append(shares[0] * hop_paths.relevance, relevance), path_count)
    return WeightedPaths(
        jnp.vstack([hop_paths.relation, relation])[index], jnp.vstack([hop_paths.entity, entity])[index], relevance
    )


def _measure_contributions(flow: Flow, answer: Array) -> Array:
    """Returns [1 + channels]: the non-negative fall of the logit without the hops, and without each channel's votes."""
    index = (flow.frontier.entity == answer).argmax()
    column = jnp.arange(flow.features.shape[1]) - (flow.features.shape[1] - VOTE_FEATURE_COUNT)
    channel, channel_column = jnp.divmod(column, VOTE_FEATURE_COUNT // CHANNEL_COUNT)
    source = jnp.arange(1 + CHANNEL_COUNT)[:, None]
    is_removed = (column >= 0) & (channel == source - 1) & (channel_column < ENTITY_FEATURE_COUNT)
    state, mass = flow.state[index] * (source > 0), flow.frontier.mass[index] * (source[:, 0] > 0)
    logits = network.apply_readout(flow.readout, state, mass, jnp.where(is_removed, 0, flow.features[index]))
    return jnp.maximum(flow.logit[index] - logits, 0)
