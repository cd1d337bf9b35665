"""A learned score for the ends of walks.

A walk's probability falls with the degrees along it, and a walker that finds no good edge must still end somewhere. The
readout corrects each end's log-probability: a network scores the relations of its walks, and a linear model combines
that score with the end's statistics. Neither reads the scorer.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.graph import Graph
from gmh_jax.model import MASKED_SCORE, Variables
from gmh_jax.walker.ends import WalkEnds

_DIM = 32
_MIN_LOG_PROB = -30.0
_LOG_PROB_SCALE = 4.0
"""Divides a log-probability that is an input of the network."""


class EndFeatures(NamedTuple):
    """The linear model's inputs, each [ends]. The stored weights depend on the order of the fields."""

    log_prob: Array
    network_score: Array
    log_degree: Array
    log_answer_count: Array
    is_any_answer: Array
    is_neighbour: Array
    move_count: Array  # The mean length of the end's walks, weighted by their probabilities.


IDENTITY_WEIGHTS = np.eye(len(EndFeatures._fields), dtype=np.float32)[0]
"""The linear model's weights that correct nothing."""
NETWORK_WEIGHTS = np.eye(len(EndFeatures._fields), dtype=np.float32)[:2].sum(0)
"""The linear model's weights under which the network is trained."""


class ReadoutNetwork(nn.Module):
    """Computes the features [ends, features] of one query. The network's score starts at 0."""

    self_loop: int  # The largest relation id.

    @nn.compact
    def __call__(self, ends: WalkEnds) -> Array:
        end_count, query = len(ends.entity), ends.query_relation
        log_prob, walk_log_prob = (jnp.maximum(values, _MIN_LOG_PROB) for values in (ends.log_prob, ends.walk_log_prob))
        share = jnp.exp(jnp.minimum(walk_log_prob - log_prob[jnp.minimum(ends.walk_end, end_count - 1)], 0))
        move_count = (ends.walk_relations != self.self_loop).sum(-1)

        walk_features = jnp.stack([walk_log_prob / _LOG_PROB_SCALE, share, move_count / 2], -1)
        walks = nn.Dense(_DIM, name="walk")(jnp.concatenate([self._encode_chains(ends), walk_features], -1))
        walks = nn.relu(walks + self._embed("walk_by_query", query))
        counts = jnp.stack([jnp.ones_like(share), share, share * move_count], -1)
        pooled = jax.ops.segment_sum(jnp.hstack([walks, walks * share[:, None], counts]), ends.walk_end, end_count)
        totals, means, (walk_count, total_share, total_moves) = *jnp.hsplit(pooled[:, :-3], 2), pooled[:, -3:].T

        features = EndFeatures(
            log_prob=log_prob,
            network_score=jnp.zeros(end_count),
            log_degree=jnp.log1p(ends.degree),
            log_answer_count=jnp.log1p(ends.answer_count),
            is_any_answer=ends.answer_count > 0,
            is_neighbour=ends.link_relation != self.self_loop,
            move_count=jnp.where(walk_count > 0, total_moves / (total_share + 1e-9), ends.walk_relations.shape[1]),
        )
        log_probs = jnp.stack([log_prob, jnp.full(end_count, log_prob[0])], -1) / _LOG_PROB_SCALE
        statistics = jax.lax.stop_gradient(jnp.stack([*features[2:], jnp.log1p(walk_count)], -1) / 2)
        hidden = nn.Dense(_DIM, name="end")(jnp.hstack([jnp.log1p(totals), means, log_probs, statistics]))
        hidden += self._embed("end_by_query", query) + self._embed("link", ends.link_relation)
        outputs = jnp.hstack([nn.relu(hidden), log_probs, statistics])
        weights = self.param("output", nn.initializers.zeros, outputs.shape[1:])
        offsets = self.param("output_by_query", nn.initializers.zeros, (self.self_loop, outputs.shape[1]))
        return jnp.stack(features._replace(network_score=outputs @ (weights + 0.3 * offsets[query])), -1)

    def _embed(self, name: str, relation: Array, initial_scale: float = 0.1) -> Array:
        return self.param(name, nn.initializers.normal(initial_scale), (self.self_loop + 1, _DIM))[relation]

    def _encode_chains(self, ends: WalkEnds) -> Array:
        """Returns [walks, dim]: the query's vector, after an elementwise affine map for each relation of the walk."""
        relations = ends.walk_relations.T
        factors, shifts = 0.7 + self._embed("factor", relations, 0.3), self._embed("shift", relations, 0.3)
        chains = self._embed("start", ends.query_relation, 0.5)
        for relation, factor, shift in zip(relations, factors, shifts, strict=True):
            chains = jnp.where(relation[:, None] == self.self_loop, chains, chains * factor + shift)
        return chains * (1 + self._embed("gate", ends.query_relation))


def init_readout(key: Array, graph: Graph) -> Variables:
    """Returns a readout that corrects nothing: the "network"'s parameters, and "weights" [2 * relations, features]."""
    ids, floats = jnp.zeros(1, jnp.int32), jnp.zeros(1)
    ends = WalkEnds(ids[0], ids, floats, ids, ids, ids, ids, ids[:, None], floats)
    network = ReadoutNetwork(graph.self_loop).init(key, ends)["params"]
    return {"network": network, "weights": jnp.tile(IDENTITY_WEIGHTS, (graph.self_loop, 1))}


def compute_end_features(network: Variables, ends: WalkEnds) -> Array:
    """Returns the features [ends, features] of one query, given the parameters `network`."""
    return jnp.asarray(ReadoutNetwork(len(network["output_by_query"])).apply({"params": network}, ends))


def correct_scores(readout: Variables, scores: Array, ends: WalkEnds) -> Array:
    """Returns the `scores` [entities] of one query after the `readout`, with the same total probability.

    An entity that is not among the `ends` stays below all of them, and one without a score gets none.
    """
    weights = jnp.asarray(readout["weights"])[ends.query_relation] - IDENTITY_WEIGHTS
    corrections = compute_end_features(readout["network"], ends) @ weights
    corrections -= jax.nn.logsumexp(ends.log_prob + corrections) - jax.nn.logsumexp(ends.log_prob)
    min_correction = jnp.where(ends.log_prob > MASKED_SCORE / 2, corrections, corrections[0]).min()
    return (scores + min_correction).at[ends.entity].set(ends.log_prob + corrections)


def readout_loss(network: Variables, ends: WalkEnds, target: Array) -> Array:
    """Returns the cross-entropy of one query's `target` among its `ends`, which must include it."""
    logits = compute_end_features(network, ends) @ NETWORK_WEIGHTS
    log_probs = jax.nn.log_softmax(jnp.where(ends.log_prob > MASKED_SCORE / 2, logits, MASKED_SCORE))
    return -log_probs[jnp.argmax(ends.entity == target)]
