"""The guided sampler: a proposal that directs training walks towards their target, with importance weights.

A breadth-first search from the target follows a fixed number of edges per level, and stores distances in a hash table
of a fixed size, so its cost does not depend on the size of the graph. It may miss an entity or confuse two. That only
raises the variance, because the proposal is a mixture that includes the policy itself.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.graph import Graph
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.indexing import gather_clipped
from gmh_jax.walker import env
from gmh_jax.walker.env import Query, Rules, State

_EDGES_PER_LEVEL = 1024
_MAX_TABLE_SIZE = 2**15
_UNREACHED = jnp.iinfo(jnp.int16).max
_POLICY_FRACTION = 0.05
"""The weight of the unguided policy in each step's proposal. An importance weight is at most its inverse per step."""
_TEMPERATURE = 2.0
"""Flattens the guided part, so that the rollouts of a query cover more of its paths."""
_STEP_COST = 1.5
"""Estimates the log-probability that each further step loses. Without it, guided walks are mostly detours."""


def compute_target_distances(graph: Graph, query: Query, max_distance: int) -> Array:
    """Returns a table of each entity's distance to `query.target`, for `get_distance`. It omits the hidden edges.

    Args:
      graph: the graph to walk. Each edge's inverse is assumed to be in it.
      query: one training query.
      max_distance: static. A greater distance is stored as some value above it.
    """
    table_size, edge_count = min(graph.num_entities, _MAX_TABLE_SIZE), min(len(graph.target), _EDGES_PER_LEVEL)
    edge_index = jnp.arange(edge_count)

    def expand_level(carry: tuple[Array, Array, Array], distance: Array) -> tuple[tuple[Array, Array, Array], None]:
        """An entry of `table` is `distance * _EDGES_PER_LEVEL` plus the index of the first edge that reached it."""
        table, frontier, is_new = carry
        degrees = jnp.where(is_new, graph.get_degree(frontier) - 1, 0)
        if len(graph.target) > edge_count:
            # Hubs are skipped first: a walk that crosses one has a low probability.
            max_degree = _find_max_degree(degrees, edge_count)
            degrees = jnp.where(degrees <= max_degree, degrees, 0)
        starts = jnp.cumsum(degrees) - degrees
        parent = jnp.repeat(edge_index, degrees, total_repeat_length=edge_count)
        source = frontier[parent]
        relation, entity = graph.get_edge(source, 1 + edge_index - starts[parent])
        is_edge = (edge_index < degrees.sum()) & ~env.is_hidden_edge(graph, query, source, relation, entity)
        entry = (distance * _EDGES_PER_LEVEL + edge_index).astype(jnp.int16)
        table = table.at[entity % table_size].min(jnp.where(is_edge, entry, _UNREACHED))
        return (table, entity, table[entity % table_size] == entry), None

    table = jnp.full(table_size, _UNREACHED, jnp.int16).at[query.target % table_size].set(0)
    carry = (table, jnp.full(edge_count, query.target), edge_index == 0)
    return jax.lax.scan(expand_level, carry, jnp.arange(1, max_distance + 1))[0][0]


def get_distance(table: Array, query_index: Array, entity: Array) -> Array:
    """Returns the distances of `entity` in row `query_index` of the stacked results of `compute_target_distances`."""
    return gather_clipped(table, query_index, entity % table.shape[1]) // _EDGES_PER_LEVEL


def compute_proposal(log_probs: Array, distances: Array, state: State, rules: Rules) -> Array:
    """Returns the log-probabilities [width] from which one walker samples its action.

    Args:
      log_probs: [width], the policy's, with MASKED_SCORE at masked actions.
      distances: [width], from each action's entity to the target.
      state: of the walker.
      rules: an action that terminates the walk leads to the target only if it ends there.
    """
    is_terminal = env.find_terminal_actions(state, rules, len(log_probs))
    remaining_hops = jnp.where(is_terminal, 0, rules.hops - 1 - state.hop)
    is_allowed = log_probs > MASKED_SCORE / 2
    is_viable = is_allowed & (distances <= remaining_hops)
    guided_logits = log_probs / _TEMPERATURE - _STEP_COST * (distances + ~is_terminal)
    guided_log_probs = jax.nn.log_softmax(jnp.where(is_viable, guided_logits, MASKED_SCORE))
    mixture = jnp.logaddexp(jnp.log1p(-_POLICY_FRACTION) + guided_log_probs, jnp.log(_POLICY_FRACTION) + log_probs)
    return jnp.where(is_allowed & is_viable.any(), mixture, log_probs)


def _find_max_degree(degrees: Array, edge_count: int) -> Array:
    """Returns the first power of 4 at which the `degrees` up to it sum to `edge_count`, or no limit if none does."""
    limits = 4 ** jnp.arange(1, 10)
    totals = jax.vmap(partial(jnp.sum, degrees))(where=degrees <= limits[:, None])
    return jnp.where(totals >= edge_count, limits, jnp.iinfo(jnp.int32).max).min()
