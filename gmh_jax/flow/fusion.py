"""Fuses flow's log-probabilities with an embedding scorer's, by a linear model with weights for each relation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.flow.groups import View
from gmh_jax.model import MASKED_SCORE, World
from gmh_jax.ops.indexing import gather_clipped
from gmh_jax.relation_groups import RelationGroups


class FlowLogProbs(NamedTuple):
    """Flow's log-probabilities before fusion. They are normalised over the candidates and the class "not reached"."""

    entity: Array  # [queries, entities]: MASKED_SCORE at unreached entities.
    unreached: Array  # [queries]: the class "not reached".
    candidate_mask: Array  # bool [queries, entities]: the entities that could be a new answer.


class FusionFeatures(NamedTuple):
    """The linear model's inputs, each [queries, entities]. The stored weights depend on the order of the fields."""

    flow: Array  # Flow's log-probability. An unreached entity gets that of "not reached", divided by num_entities.
    scorer: Array  # The scorer's log-probability.
    log_sum_prob: Array  # The logarithm of the sum of those two probabilities.
    is_unreached: Array
    flow_if_unreached: Array
    scorer_if_unreached: Array
    is_neighbour: Array  # Whether any fact links the entity to the head.
    log_answer_count: Array  # log(1 + the facts of the query relation that have the entity as their answer)
    is_any_answer: Array  # Whether there is such a fact.
    log_degree: Array  # log(1 + the entity's edges)


DEFAULT_WEIGHTS = np.array([1, 0, 0, -50, 0, 1, 0, 0, 0, 0], np.float32)
"""Keeps flow's ranking of the reached entities, and ranks the unreached ones below them by the scorer."""


def make_default_weights(num_relations: int) -> np.ndarray:
    """Returns DEFAULT_WEIGHTS for each relation, [num_relations, features]. `num_relations` includes inverses."""
    return np.tile(DEFAULT_WEIGHTS, (num_relations, 1))


def compute_fusion_features(
    world: World, log_probs: FlowLogProbs, head: Array, relation: Array, scorer_relation: Array
) -> FusionFeatures:
    """Returns every entity's features for each query. `scorer_relation` is `relation` in the scorer's ids."""
    groups, ensemble = world.get_groups(), world.get_ensemble()
    view = View(groups)
    entity_ids = jnp.arange(groups.num_entities)
    is_unreached = log_probs.entity < MASKED_SCORE / 2
    flow = jnp.where(is_unreached, log_probs.unreached[:, None] - np.log(groups.num_entities), log_probs.entity)

    # Entities added after training have the highest ids and no embedding. They get flow's log-probability instead.
    num_embedded = ensemble.bias.shape[1]
    scorer_logits = ensemble.compute_logits(head, scorer_relation, jnp.zeros_like(head), num_embedded).table
    assert scorer_logits is not None
    scorer = _normalise_logits(scorer_logits, log_probs.candidate_mask[:, :num_embedded])
    scorer = jnp.concatenate([scorer, flow[:, num_embedded:]], 1)

    answer_count = jax.vmap(view.count_edges, (None, 0))(entity_ids, groups.invert_relation(relation))
    return FusionFeatures(
        flow=flow,
        scorer=scorer,
        log_sum_prob=jnp.maximum(flow, scorer) + jnp.log(1 + jnp.exp(-jnp.abs(flow - scorer))),
        is_unreached=is_unreached,
        flow_if_unreached=flow * is_unreached,
        scorer_if_unreached=scorer * is_unreached,
        is_neighbour=jax.vmap(_build_neighbour_mask, (None, 0))(groups, head),
        log_answer_count=jnp.log(1.0 + answer_count),
        is_any_answer=answer_count > 0,
        log_degree=jnp.broadcast_to(jnp.log(1.0 + view.get_degree(entity_ids)), flow.shape),
    )


def fuse_scores(weights: Array, world: World, log_probs: FlowLogProbs, head: Array, relation: Array) -> Array:
    """Returns the fused log-probabilities [queries, entities].

    An unreached entity without an embedding gets MASKED_SCORE. A query whose head or relation has none is not
    fused.

    Args:
      weights: [2 * trained relations, features].
      world: with `groups` and `ensemble` set.
      log_probs: flow's result for the queries.
      head, relation: int [queries].
    """
    is_inverse, forward_relation = jnp.divmod(relation, len(world.get_groups().basis) // 2)
    trained_count = len(weights) // 2
    scorer_relation = jnp.minimum(forward_relation, trained_count - 1) + is_inverse * trained_count
    features = compute_fusion_features(world, log_probs, head, relation, scorer_relation)
    num_embedded = world.get_ensemble().bias.shape[1]
    logits = sum(
        weight[:, None] * feature for weight, feature in zip(weights[scorer_relation].T, features, strict=True)
    )
    has_score = ~features.is_unreached | (jnp.arange(world.get_groups().num_entities) < num_embedded)
    scores = jnp.where(
        has_score, _normalise_logits(jnp.asarray(logits), log_probs.candidate_mask & has_score), MASKED_SCORE
    )
    is_embedded = (head < num_embedded) & (forward_relation < trained_count)
    return jnp.where(is_embedded[:, None], scores, log_probs.entity)


def _normalise_logits(logits: Array, mask: Array) -> Array:
    """Shifts each row so that its probabilities under `mask` sum to 1. A row with an empty mask is unchanged."""
    log_normaliser = jax.nn.logsumexp(jnp.where(mask, logits, MASKED_SCORE), -1, keepdims=True)
    return logits - jnp.where(log_normaliser > MASKED_SCORE / 2, log_normaliser, 0)


def _build_neighbour_mask(groups: RelationGroups, entity: Array) -> Array:
    edge_index = groups.edge_offsets[groups.offsets[entity]] + jnp.arange(groups.max_edges)
    is_edge = edge_index < groups.edge_offsets[groups.offsets[entity + 1]]
    target = jnp.where(is_edge, gather_clipped(groups.target, edge_index), groups.num_entities)
    return jnp.zeros(groups.num_entities, bool).at[target].set(True, mode="drop")
