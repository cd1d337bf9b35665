"""Flow's forward pass for one query: from its head to a logit for each entity that it reaches."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import VOTE_HOPS
from gmh_jax.errors import InputError
from gmh_jax.flow import neighbours, network, rules
from gmh_jax.flow.checks import assert_scalar_ids
from gmh_jax.flow.encoder import Encoding, encode_query, pool_types
from gmh_jax.flow.frontier import Budget, Frontier, Transitions, expand_frontier
from gmh_jax.flow.groups import MAX_PROFILE_SIZE, View
from gmh_jax.flow.neighbours import VOTE_FEATURE_COUNT, Votes
from gmh_jax.flow.network import AggregatedMessages, Layer, Readout
from gmh_jax.flow.params import FlowParams, assert_params_match
from gmh_jax.flow.transfer import extend_relations
from gmh_jax.ops.assertions import are_assertions_enabled
from gmh_jax.ops.control_flow import scan_hops
from gmh_jax.ops.indexing import gather_clipped
from gmh_jax.relation_groups import RelationGroups

_MIN_VOTED_ANSWERS, _MAX_VOTED_ANSWERS = 48, 128
"""Between these, the answers that only the votes propose number half of the frontier."""

type _Carry = tuple[Frontier, Array, Array]
"""A frontier, and the state and the trie node of each of its entities."""


class Hop(NamedTuple):
    """The intermediate values of one hop, from which `attribution.best_paths` traces paths."""

    layer: Layer
    source_frontier: Frontier
    source_state: Array  # [source entities, dim]
    transitions: Transitions
    aggregated: AggregatedMessages
    target_frontier: Frontier
    target_features: Array  # [target entities, features]
    evidence: Array | None  # With an encoder: [edges, 5].


class Flow(NamedTuple):
    """The output of `propagate`. `logit`, `state` and `features` are unspecified where `frontier` is padding."""

    frontier: Frontier  # After the last hop. An encoder appends frequent answers and those with votes, with mass 0.
    logit: Array  # [entities]
    state: Array  # [entities, dim]
    features: Array  # [entities, features]
    readout: Readout
    first_hop: Hop
    later_hops: Hop  # Stacked along a first axis [hops - 1].
    votes: Votes | None = None  # With an encoder and at least `VOTE_HOPS` hops.


class Plan(NamedTuple):
    """The static sizes of all hops. The first has one source and needs fewer slots; the others share one scan body."""

    first_hop: Budget
    later_hops: Budget
    vote_edges: int = 0


def plan(groups: RelationGroups, max_entities: int, max_edges: int, vote_edges: int = 0) -> Plan:
    """Returns the `sizes` argument of `propagate`, capped at the sizes that the graph can fill.

    Args:
      groups: from `build_groups`.
      max_entities: the maximum size of a frontier.
      max_edges: the maximum number of edges that one hop traverses.
      vote_edges: the same for nearest-neighbour voting, which only parameters with an encoder use; 0 disables it.

    Raises:
      InputError: if `max_entities` or `max_edges` is less than 1.
    """
    for name, value in (("max_entities", max_entities), ("max_edges", max_edges)):
        if value < 1:
            raise InputError(f"`{name}` must be at least 1, not {value}.")
    num_entities = min(max_entities, groups.num_entities)
    return Plan(
        first_hop=Budget(min(max_edges, groups.max_groups), min(max_edges, groups.max_edges), num_entities),
        later_hops=Budget(min(max_edges, len(groups.relation)), min(max_edges, len(groups.target)), num_entities),
        vote_edges=min(vote_edges, len(groups.target)),
    )


def propagate(params: FlowParams, view: View, head: Array, relation: Array, sizes: Plan) -> Flow:
    """Propagates one query's probability mass and states from `head`, and scores the entities that they reach.

    Args:
      params: from `network.init_params`. They determine the number of hops.
      view: the graph. In training, it hides the query's fact.
      head, relation: int scalars. Use `jax.vmap` for a batch.
      sizes: from `plan`; static under `jax.jit`.

    Returns:
      The last frontier with its logits, and the intermediate values of each hop.
    """
    if are_assertions_enabled():
        assert_scalar_ids(head=head, relation=relation)
        assert_params_match(params, *view.groups.basis.shape)
    head, profile_size = jnp.asarray(head), min(len(params.get("query", ())), MAX_PROFILE_SIZE)
    params = extend_relations(params, len(view.groups.basis))
    encoding = encode_query(params["encoder"], view, head, relation) if "encoder" in params else None
    query_embedding = params["query"][relation] if encoding is None else encoding.query
    if encoding is not None and "query" in params:
        query_embedding += params["query"][relation]
    compute_features = partial(
        network.compute_node_features, head=head, relation=relation, encoding=encoding, profile_size=profile_size
    )

    def run_hop(budget: Budget, carry: _Carry, layer: Layer) -> tuple[_Carry, Hop]:
        frontier, state, node = carry

        def edge_logit_fn(source_index: Array, relation: Array, group_size: Array) -> Array:
            source_node = gather_clipped(node, source_index)
            features = encoding and rules.compute_routing_features(encoding.trie, source_node, relation)
            return network.compute_edge_logits(layer, state, source_index, relation, group_size, features)

        self_loop_logit = network.compute_self_loop_logits(layer, state)
        next_frontier, transitions = expand_frontier(view, frontier, edge_logit_fn, self_loop_logit, budget)
        next_node, evidence = jnp.full(budget.num_entities, rules.NO_NODE), None
        if encoding is not None:
            next_node, evidence = rules.follow_rules(encoding.trie, node, transitions, budget.num_entities)
        aggregated = network.aggregate_messages(layer, state, transitions, budget.num_entities, evidence)
        features = compute_features(view, next_frontier.entity)
        # The edge logits get gradients from the mass loss and through the gates, not through the mass as a feature.
        next_state = network.update_node_states(layer, aggregated, jax.lax.stop_gradient(next_frontier.mass), features)
        hop = Hop(layer, frontier, state, transitions, aggregated, next_frontier, features, evidence)
        return (next_frontier, next_state, next_node), hop

    layers = jax.vmap(network.condition_layer, (0, None, None, None))(
        params["hops"], query_embedding, relation, encoding
    )
    carry = Frontier(head[None], jnp.ones(1)), query_embedding[None], jnp.full(1, rules.ROOT)
    carry, first_hop = run_hop(sizes.first_hop, carry, jax.tree.map(lambda leaf: leaf[0], layers))
    later_layers = jax.tree.map(lambda leaf: leaf[1:], layers)
    carry, later_hops = scan_hops(partial(run_hop, sizes.later_hops), carry, later_layers, rematerialise=True)

    frontier, state, _ = carry
    votes, encoder_features = None, []
    if encoding is not None:
        entity = _append_frequent_answers(frontier.entity, encoding, view.groups.num_entities)
        vote_features = jnp.zeros((len(entity), VOTE_FEATURE_COUNT))
        if sizes.vote_edges and len(layers.relation) >= VOTE_HOPS:
            key_weights = network.compute_key_weights(params, query_embedding, encoding)
            votes = neighbours.collect_votes(view, head, relation, key_weights, sizes.vote_edges)
            count = min(max(len(state) // 2, _MIN_VOTED_ANSWERS), _MAX_VOTED_ANSWERS)
            voted_answers, vote_features = neighbours.aggregate_votes(votes, view, head, relation, entity, count)
            entity = jnp.concatenate([entity, voted_answers])
        padding = (0, len(entity) - len(state))
        frontier, state = Frontier(entity, jnp.pad(frontier.mass, padding)), jnp.pad(state, (padding, (0, 0)))
        encoder_features = [pool_types(encoding, view, entity), vote_features]
    readout = network.condition_readout(params["readout"], query_embedding)
    features = jnp.concatenate([compute_features(view, frontier.entity), *encoder_features], -1)
    logit = network.apply_readout(readout, state, jax.lax.stop_gradient(frontier.mass), features)
    return Flow(frontier, logit, state, features, readout, first_hop, later_hops, votes)


def _append_frequent_answers(entity: Array, encoding: Encoding, padding_id: int) -> Array:
    answers = jnp.minimum(encoding.frequent_answers, padding_id)
    return jnp.concatenate([entity, jnp.where((answers[:, None] == entity).any(1), padding_id, answers)])
