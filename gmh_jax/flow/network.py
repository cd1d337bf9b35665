"""The layers of flow's network: node features, messages, the state update and the readout."""

from functools import reduce
from operator import add
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum
lazy import chex

from gmh_jax.flow.encoder import Encoding, compare_entities
from gmh_jax.flow.frontier import Transitions
from gmh_jax.flow.groups import View
from gmh_jax.flow.params import MAX_UNFACTORED_RELATIONS, FlowParams, HopParams, ReadoutParams, sample_params
from gmh_jax.flow.rules import scale_evidence
from gmh_jax.ops.assertions import are_assertions_enabled
from gmh_jax.ops.indexing import gather_clipped
from gmh_jax.ops.precision import matmul

EPSILON = 1e-20
"""Added to a mass before taking its logarithm or dividing by it."""
_MAX_LOGIT = 15.0


def init_params(key: Array, num_hops: int, dim: int, num_relations: int, profile_size: int) -> FlowParams:
    """Returns random initial parameters for `propagate`.

    Args:
      key: one PRNG key, from `jax.random.key` or `jax.random.PRNGKey`.
      num_hops: the number of hops, each of which has its own weights.
      dim: the size of an entity's state.
      num_relations, profile_size: `groups.basis.shape`. `num_relations` includes inverses.
    """
    if are_assertions_enabled():
        key_rank = 0 if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else 1
        chex.assert_rank(key, key_rank, custom_message="`key` must be one PRNG key. Use jax.vmap for a batch.")
        sizes = {"num_hops": num_hops, "dim": dim, "num_relations": num_relations, "profile_size": profile_size}
        for name, size in sizes.items():
            chex.assert_type(size, int, custom_message=f"`{name}` must be an integer.")
            chex.assert_scalar_positive(int(size), custom_message=f"`{name}` must be positive.")
    return sample_params(key, num_hops, dim, num_relations, profile_size)


class Layer(NamedTuple):
    """One hop's weights, conditioned on one query relation."""

    route: Array  # [relations + 1, dim]; the last row is the self-loop's.
    route_bias: Array  # [relations + 1]
    log_size_weight: Array  # []: the coefficient of a group's log size in its edges' logit.
    relation: Array  # [relations, dim]
    update: Array  # [inputs, 2 * dim]
    update_bias: Array  # [2 * dim]
    rule_route: Array | None  # With an encoder: from `rules.compute_routing_features` to a group's logit.


class Readout(NamedTuple):
    """The readout's weights, conditioned on one query relation."""

    hidden: Array  # [inputs, 2 * dim]
    hidden_bias: Array  # [2 * dim]
    output: Array  # [2 * dim]


class AggregatedMessages(NamedTuple):
    """Sums over the transitions into each entity of a frontier."""

    message: Array  # [entities, dim]
    gate: Array  # [entities]
    previous_state: Array  # [entities, dim]: zero if the entity was not in the previous frontier.
    evidence: Array | None  # With an encoder: [entities, 5], from `rules.follow_rules`.


def condition_layer(
    params: HopParams, query_embedding: Array, query_relation: Array, encoding: Encoding | None = None
) -> Layer:
    """Returns the layer of one hop's unstacked `params` for `query_relation`: stored plus computed relation weights."""
    terms = [_look_up_relation_weights(params, query_embedding, query_relation)] if "relation" in params else []
    if encoding is not None:
        terms.append(_compute_relation_weights(params, encoding))
    route, route_bias, crowding, relation = (reduce(add, weights) for weights in zip(*terms, strict=True))
    update_bias = query_embedding @ params["update_by_query"]
    return Layer(route, route_bias, crowding - 0.5, relation, params["update"], update_bias, params.get("rule_route"))


def _look_up_relation_weights(params: HopParams, query_embedding: Array, query_relation: Array) -> tuple[Array, ...]:
    if "route_bias" in params:
        route_bias = params["route_bias"][query_relation]
        relation_offset = (query_embedding @ params["relation_by_query"]).reshape(-1, len(query_embedding))
    else:
        route_bias = params["route_by_query"] @ query_embedding
        factors = params["relation_factor"] * (query_embedding @ params["query_factor"])
        relation_offset = factors @ params["output_factor"]
    return params["route"], route_bias, params["crowding"][query_relation], params["relation"] + relation_offset


def _compute_relation_weights(params: HopParams, encoding: Encoding) -> tuple[Array, ...]:
    route = jnp.vstack([matmul(encoding.vectors, params["route_projection"]), params["self_loop_route"]])
    route = gather_clipped(route, jnp.append(encoding.row, len(encoding.vectors)))
    relation = gather_clipped(matmul(encoding.vectors, params["relation_projection"]), encoding.row)
    return route[:, :-1], route[:, -1], encoding.vectors[0] @ params["crowding_projection"], relation


def compute_key_weights(params: FlowParams, query_embedding: Array, encoding: Encoding) -> Array:
    """Returns the `key_weights` [relations] of `neighbours.collect_votes`."""
    logits = gather_clipped(encoding.vectors @ params["encoder"]["key"], encoding.row)
    if "key_by_query" in params:
        logits += params["key_by_query"] @ query_embedding / len(query_embedding) ** 0.5
    return nn.sigmoid(_clip_logits(logits))


def condition_readout(params: ReadoutParams, query_embedding: Array) -> Readout:
    """Returns the readout of `params` for the query relation with `query_embedding`."""
    output = params["output"] + 0.2 * query_embedding @ params["output_by_query"]
    return Readout(params["hidden"], query_embedding @ params["hidden_by_query"], output)


def compute_edge_logits(
    layer: Layer, state: Array, source_index: Array, relation: Array, group_size: Array, rules: Array | None = None
) -> Array:
    """Returns the logit [groups] of each edge of the groups. `state` is the frontier's, [entities, dim]."""
    if len(layer.relation) <= MAX_UNFACTORED_RELATIONS:
        # With few relations, one product for all pairs is faster than gathering the pairs that occur.
        logit = gather_clipped(state @ layer.route.T, source_index, relation)
    else:
        logit = (gather_clipped(state, source_index) * gather_clipped(layer.route, relation)).sum(-1)
    logit += gather_clipped(layer.route_bias, relation)
    if rules is not None:
        logit += (rules * layer.rule_route).sum(-1)
    return _clip_logits(logit + layer.log_size_weight * jnp.log(group_size))


def compute_self_loop_logits(layer: Layer, state: Array) -> Array:
    """Returns the logit [entities] of each entity's self-loop."""
    return _clip_logits(state @ layer.route[-1] + layer.route_bias[-1])


def compute_node_features(
    view: View, entity: Array, head: Array, relation: Array, encoding: Encoding | None, profile_size: int
) -> Array:
    """Returns the features [entities, features] of `entity` that depend on the query but not on any path.

    They start with the first `profile_size` columns of the profile.
    """
    degree, profile = view.get_degree(entity), view.get_profile(entity)
    incoming_count = view.count_edges(entity, view.groups.invert_relation(relation))
    outgoing_count = view.count_edges(entity, relation)
    log_counts = [0.5 * jnp.log(1.0 + count) for count in (degree, incoming_count, outgoing_count)]
    scalar_features = jnp.stack([*log_counts, incoming_count > 0, entity == head, jnp.ones(len(entity))], -1)
    columns = [profile[:, :profile_size], scalar_features]
    if encoding is not None:
        columns.append(compare_entities(encoding, profile, incoming_count, degree))
    return jnp.concatenate(columns, -1)


def compute_messages(layer: Layer, state: Array, transitions: Transitions) -> Array:
    """Returns each edge's message [edges, dim]: its source's state times its relation's vector and its gate."""
    source_state = gather_clipped(state, transitions.source_index)
    return source_state * gather_clipped(layer.relation, transitions.relation) * transitions.gate[:, None]


def aggregate_messages(
    layer: Layer, state: Array, transitions: Transitions, frontier_size: int, evidence: Array | None = None
) -> AggregatedMessages:
    """Sums the messages and gates by target, and moves `state` to the indices of the next frontier."""
    return AggregatedMessages(
        message=segment_sum(compute_messages(layer, state, transitions), transitions.target_index, frontier_size),
        gate=segment_sum(transitions.gate, transitions.target_index, frontier_size),
        previous_state=segment_sum(state, transitions.self_loop_index, frontier_size),
        evidence=None if evidence is None else segment_sum(evidence, transitions.target_index, frontier_size),
    )


def update_node_states(
    layer: Layer, aggregated: AggregatedMessages, mass: Array, features: Array, stop_scale_gradient: bool = False
) -> Array:
    """Returns previous_state + 2 tanh(delta) sigmoid(gate), where one dense layer computes delta and gate.

    `stop_scale_gradient` treats the messages' RMS normalisation as a constant. Attribution needs that: the state is
    invariant to the messages' scale, so their contributions would otherwise sum to zero.
    """
    scale = jax.lax.rsqrt((aggregated.message**2).mean(-1, keepdims=True) + 0.01)
    message = aggregated.message * (jax.lax.stop_gradient(scale) if stop_scale_gradient else scale)
    log_totals = jnp.stack([_encode_mass(mass), jnp.log(1 + aggregated.gate)], -1)
    evidence = [] if aggregated.evidence is None else [scale_evidence(aggregated.evidence)]
    inputs = jnp.concatenate([message, aggregated.previous_state, features, log_totals, *evidence], -1)
    delta, gate = jnp.split(matmul(inputs, layer.update) + layer.update_bias, 2, -1)
    return aggregated.previous_state + jnp.tanh(delta) * (1 + jnp.tanh(0.5 * gate))


def apply_readout(readout: Readout, state: Array, mass: Array, features: Array) -> Array:
    """Returns the answer logit of one entity or of a frontier. The class "not reached" has the logit 0."""
    inputs = jnp.concatenate([state, features, _encode_mass(mass)[..., None]], -1)
    return nn.relu(matmul(inputs, readout.hidden) + readout.hidden_bias) @ readout.output


def _clip_logits(logit: Array) -> Array:
    return jnp.clip(logit, -_MAX_LOGIT, _MAX_LOGIT)


def _encode_mass(mass: Array) -> Array:
    return 0.2 * jnp.log(mass + EPSILON)
