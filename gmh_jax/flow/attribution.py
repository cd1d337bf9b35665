"""Finds the paths that contribute most to an answer's logit, by a backward beam search through one query's flow.

The most probable walk need not be the reason for an answer, so the logit's gradient is backpropagated along each path
separately. A transition's contribution is the dot product of that gradient with the transition's message, gate and
mass. A path's relevance is split among the incoming transitions in proportion to their positive contributions, as in
layer-wise relevance propagation, and the beam keeps the most relevant paths. See `vote_paths` for the paths of votes.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
lazy import chex

from gmh_jax.flow import network
from gmh_jax.flow.checks import assert_single_query
from gmh_jax.flow.network import EPSILON
from gmh_jax.flow.propagate import Flow, Hop
from gmh_jax.flow.vote_paths import WeightedPaths, merge_vote_paths
from gmh_jax.model import MASKED_SCORE, Paths
from gmh_jax.ops.assertions import are_assertions_enabled
from gmh_jax.ops.indexing import select_top_k

MIN_BEAM_SIZE = 4
_ANSWER_BATCH_SIZE = 16
_CANDIDATES_PER_PATH = 3
"""Before duplicates are merged, a step keeps this many times the beam size."""
_CYCLE_PENALTY = 1e-3
"""Scales the relevance of a path that revisits an entity. Shown without the cycle, it mostly repeats a shorter one."""
_MASS_FRACTION_WEIGHT = 1e-3
"""This much relevance is split by mass instead of by contribution, so that every reached answer has a path."""


class _Beam(NamedTuple):
    """Path suffixes, from some hop to the answer. Each field has a first axis [beam]."""

    frontier_index: Array  # The suffix's first entity, in the frontier after that hop.
    relevance: Array  # Zero for an empty entry.
    state_gradient: Array  # [beam, dim]: the logit's gradient along this suffix alone.
    mass_gradient: Array
    path_hash: Array  # Of the edges only, so that paths which differ only in their self-loops are merged.
    relation: Array  # [beam, hops]
    entity: Array  # [beam, hops]


def best_paths(flow: Flow, answers: Array, count: int) -> Paths:
    """Returns the paths that contribute most to the logit of each of `answers`.

    Args:
      flow: from `propagate`, for one query.
      answers: int [answers], entity ids.
      count: the maximum number of paths per answer; static under `jax.jit`.

    Returns:
      `relation` and `entity` [answers, count, hops], and `score` [answers, count]: the logarithm of the path's
      relevance, or MASKED_SCORE where there is no path.
    """
    if are_assertions_enabled():
        assert_single_query(flow.logit)
        chex.assert_rank(answers, 1, custom_message="`answers` must be a vector.")
        chex.assert_type(answers, int, custom_message="`answers` must be integer ids.")
        chex.assert_scalar_non_negative(int(count), custom_message="`count` must not be negative.")
    return jax.lax.map(partial(_trace_answer, flow, count), answers, batch_size=_ANSWER_BATCH_SIZE)


def _trace_answer(flow: Flow, path_count: int, answer: Array) -> Paths:
    beam = _init_beam(flow, answer, max(path_count, MIN_BEAM_SIZE))
    beam, _ = jax.lax.scan(lambda beam, hop: (_extend_beam(beam, hop), None), beam, flow.later_hops, reverse=True)
    beam = _extend_beam(beam, flow.first_hop)
    paths = WeightedPaths(beam.relation, beam.entity, beam.relevance)
    if flow.votes is not None:
        paths = merge_vote_paths(flow, answer, paths)
    score = jnp.where(paths.relevance > 0, jnp.log(paths.relevance), MASKED_SCORE)
    return Paths(paths.relation[:path_count], paths.entity[:path_count], score[:path_count])


def _init_beam(flow: Flow, answer: Array, beam_size: int) -> _Beam:
    """Returns a beam with one empty suffix at `answer`, or with none if `answer` was not reached."""
    is_answer = flow.frontier.entity[: len(flow.first_hop.target_frontier.entity)] == answer
    index = is_answer.argmax()
    state_gradient, mass_gradient = jax.grad(network.apply_readout, (1, 2))(
        flow.readout, flow.state[index], flow.frontier.mass[index], flow.features[index]
    )
    padding = jnp.full(1 + len(flow.later_hops.source_state), -1)
    entry = _Beam(index, jnp.float32(0), state_gradient, mass_gradient, jnp.uint32(0), padding, padding)
    beam = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], beam_size, 0), entry)
    return beam._replace(relevance=beam.relevance.at[0].set(is_answer.any().astype(jnp.float32)))


def _extend_beam(beam: _Beam, hop: Hop) -> _Beam:
    """Prepends one transition of `hop` to the suffixes, and keeps the most relevant results."""
    transitions = hop.transitions
    beam_size = len(beam.relevance)
    num_edges = len(transitions.source_index)
    current_entity = hop.target_frontier.entity[beam.frontier_index]

    # Backpropagate through the state update.
    aggregated, mass, features = jax.tree.map(
        lambda leaf: leaf[beam.frontier_index], (hop.aggregated, hop.target_frontier.mass, hop.target_features)
    )
    update_fn = partial(network.update_node_states, hop.layer, features=features, stop_scale_gradient=True)
    input_gradient, mass_gradient = jax.vjp(update_fn, aggregated, mass)[1](beam.state_gradient)
    mass_gradient += beam.mass_gradient

    # Split each suffix's relevance among the transitions [beam, edges + self-loops], and select the largest parts.
    messages = network.compute_messages(hop.layer, hop.source_state, transitions)
    edge_contribution = input_gradient.message @ messages.T + jnp.outer(input_gradient.gate, transitions.gate)
    if hop.evidence is not None:
        edge_contribution += input_gradient.evidence @ hop.evidence.T
    transition_mass = jnp.concatenate([transitions.mass, transitions.self_loop_mass])
    self_loop_contribution = input_gradient.previous_state @ hop.source_state.T
    contribution = jnp.concatenate([edge_contribution, self_loop_contribution], 1)
    contribution += jnp.outer(mass_gradient, transition_mass)
    target_index = jnp.concatenate([transitions.target_index, transitions.self_loop_index])
    is_incoming = target_index == beam.frontier_index[:, None]
    contribution = jnp.where(is_incoming, jnp.maximum(contribution, 0), 0)
    mass_fraction = jnp.where(is_incoming, (transition_mass + EPSILON) / (mass[:, None] + EPSILON), 0)
    fraction = contribution / (contribution.sum(1, keepdims=True) + EPSILON) + _MASS_FRACTION_WEIGHT * mass_fraction
    candidate_count = min(_CANDIDATES_PER_PATH * beam_size, fraction.size)
    relevance, flat_index = select_top_k((beam.relevance[:, None] * fraction).ravel(), candidate_count)
    parent, transition = jnp.divmod(flat_index, fraction.shape[1])

    # Prepend each selected transition to its parent suffix.
    is_self_loop = transition >= num_edges
    edge = jnp.minimum(transition, num_edges - 1)
    source_index = jnp.where(is_self_loop, transition - num_edges, transitions.source_index[edge])
    relation = jnp.where(is_self_loop, len(hop.layer.relation), transitions.relation[edge])
    source_entity = hop.source_frontier.entity[source_index]
    edge_gradient = input_gradient.message[parent] * hop.layer.relation[transitions.relation[edge]]
    edge_gradient *= transitions.gate[edge, None]
    entity = jnp.column_stack([current_entity[parent], beam.entity[parent, :-1]])
    has_cycle = ~is_self_loop & (entity == source_entity[:, None]).any(1)
    source_mass = hop.source_frontier.mass[source_index]
    parent_hash = beam.path_hash[parent]
    candidates = _Beam(
        frontier_index=source_index,
        relevance=relevance * jnp.where(has_cycle, _CYCLE_PENALTY, 1),
        state_gradient=jnp.where(is_self_loop[:, None], input_gradient.previous_state[parent], edge_gradient),
        mass_gradient=mass_gradient[parent] * transition_mass[transition] / (source_mass + EPSILON),
        path_hash=jnp.where(
            is_self_loop, parent_hash, _update_hash(_update_hash(parent_hash, relation), source_entity)
        ),
        relation=jnp.column_stack([relation, beam.relation[parent, :-1]]),
        entity=entity,
    )
    return _merge_and_prune(candidates, beam_size)


def _update_hash(path_hash: Array, value: Array) -> Array:
    product = (path_hash + value.astype(jnp.uint32) + 1) * jnp.uint32(2654435761)
    return product ^ (product >> 15)


def _merge_and_prune(beam: _Beam, beam_size: int) -> _Beam:
    """Sums the duplicates of each path into the first, and keeps the `beam_size` most relevant paths."""
    is_same_path = (beam.path_hash[:, None] == beam.path_hash) & (beam.frontier_index[:, None] == beam.frontier_index)
    is_same_path &= beam.relevance > 0
    is_first = is_same_path.argmax(1) == jnp.arange(len(is_same_path))
    merge_matrix = (is_same_path & is_first[:, None]).astype(jnp.float32)
    merged = beam._replace(
        relevance=merge_matrix @ beam.relevance,
        state_gradient=merge_matrix @ beam.state_gradient,
        mass_gradient=merge_matrix @ beam.mass_gradient,
    )
    top_indices = jax.lax.top_k(merged.relevance, beam_size)[1]
    return jax.tree.map(lambda leaf: leaf[top_indices], merged)
