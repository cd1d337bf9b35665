"""The environment, as pure functions of one walker. Batch them with `vmap`."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gmh_jax.graph import Graph, IndexRange, match_relations
from gmh_jax.ops.assertions import assert_arrays

NO_TARGET = -1
_MAX_DENSE_MASK_ENTITIES = 1024


class Rules(NamedTuple):
    """The termination conditions and the optional mask of the head. Static under jit."""

    hops: int  # S: the maximum number of steps.
    max_loops: int = 2  # N: this many consecutive self-loops terminate a walk; 0 disables that.
    hide_head: bool = True  # Whether a walk may not end on the query's head, unless the relation is reflexive.


class KnownAnswers(NamedTuple):
    """The known answers of one query."""

    index_range: IndexRange  # In `graph.answers`.
    dense_mask: Array | None = None  # [entities], on a small graph, where it is faster than a binary search.

    def contains(self, graph: Graph, entity: Array) -> Array:
        """Returns whether each `entity` is a known answer."""
        return graph.answers.contains(self.index_range, entity) if self.dense_mask is None else self.dense_mask[entity]


class Query(NamedTuple):
    """One query. The arrays are scalars."""

    head: Array
    relation: Array
    target: Array  # NO_TARGET outside training.
    known: KnownAnswers
    hide_mirrors: Array | None = None  # Whether the target fact's mirrors are hidden with it. None hides none.
    hide_pair: Array | None = None  # Whether every edge between the head and the target is hidden.


class State(NamedTuple):
    """One walker. All fields but the last are scalars."""

    entity: Array
    relation: Array  # The relation of the latest step; initially, the query's.
    hop: Array  # The number of steps taken.
    self_loop_count: Array  # The number of consecutive self-loops that end with the latest step.
    terminated: Array
    visited_entities: Array  # [hops]: the previous entities, latest first, padded with the head.


class Actions(NamedTuple):
    """One walker's actions, as padded arrays [width]. Index 0 is the self-loop."""

    relation: Array
    entity: Array
    mask: Array  # True means allowed. At least one action is.
    revisits: Array  # Whether the action moves to an entity that this walk has visited.


def make_query(
    graph: Graph,
    head: Array,
    relation: Array,
    target: Array | int = NO_TARGET,
    hide_known: Array | bool = True,
    hide_mirrors: Array | bool = True,
) -> Query:
    """Builds the query (head, relation, ?).

    Args:
      graph: from `build_graph`.
      head, relation: integer scalars.
      target: an integer scalar: the answer in training, and NO_TARGET in a search.
      hide_known: whether a walk may not end on a known answer other than `target`.
      hide_mirrors: whether the target fact's mirrors are hidden with it. Requires `graph.mirror_classes`.
    """
    assert_arrays(int, (), head=head, relation=relation, target=target)
    start, stop = graph.answers.find_range(head, relation)
    known = KnownAnswers(IndexRange(start, jnp.where(hide_known, stop, start)))
    if graph.num_entities <= _MAX_DENSE_MASK_ENTITIES:
        known = known._replace(dense_mask=known.contains(graph, jnp.arange(graph.num_entities)))
    mirror_flag = None if graph.mirror_classes is None or hide_mirrors is False else jnp.asarray(hide_mirrors)
    return Query(head, relation, jnp.asarray(target, jnp.int32), known, mirror_flag)


def reset(query: Query, rules: Rules) -> State:
    """Returns the state of a walker at the head of one `query`."""
    assert_query(query)
    zero = jnp.zeros_like(query.head)
    return State(
        entity=query.head,
        relation=query.relation,
        hop=zero,
        self_loop_count=zero,
        terminated=zero.astype(bool),
        visited_entities=jnp.full(rules.hops, query.head),
    )


def step(graph: Graph, state: State, action_index: Array, rules: Rules) -> State:
    """Takes one action.

    Args:
      graph: the graph to walk.
      state: of one walker.
      action_index: an integer scalar that indexes the result of `actions`.
      rules: a walk terminates after `hops` steps or `max_loops` consecutive self-loops.

    Returns:
      The next state. A terminated state never changes.
    """
    _assert_state(state)
    assert_arrays(int, (), action_index=action_index)
    relation, entity = graph.get_edge(state.entity, action_index)
    self_loop_count = jnp.where(relation == graph.self_loop, state.self_loop_count + 1, 0)
    next_state = State(
        entity=entity,
        relation=relation,
        hop=state.hop + 1,
        self_loop_count=self_loop_count,
        terminated=_is_terminal(state.hop + 1, self_loop_count, rules),
        visited_entities=jnp.append(state.entity, state.visited_entities[:-1]),
    )
    return State(*(jnp.where(state.terminated, old, new) for old, new in zip(state, next_state, strict=True)))


def actions(graph: Graph, query: Query, state: State, rules: Rules, width: int | None = None) -> Actions:
    """Returns the edges of the walker's entity, with a mask of the allowed ones.

    The query's edge and its inverse are always masked, and with `query.hide_mirrors` so are their mirrors. An action
    that terminates the walk may not reach a known answer other than the target. A terminated walker, or one whose
    actions are all masked, has only the self-loop.

    Args:
      graph: the graph to walk.
      query, state: of one walker.
      rules: determine which actions terminate the walk.
      width: the padded size, at least the degree of `state.entity`. The default covers every entity.
    """
    assert_query(query)
    _assert_state(state)
    indices = jnp.arange(width or graph.widths[-1])
    relation, entity = graph.get_edge(state.entity, indices)

    is_excluded_answer = query.known.contains(graph, entity)
    if rules.hide_head:
        is_excluded_answer |= (entity == query.head) & ~graph.is_reflexive[query.relation]
    is_terminal = find_terminal_actions(state, rules, len(indices))

    mask = (indices < graph.get_degree(state.entity)) & ~is_hidden_edge(graph, query, state.entity, relation, entity)
    mask &= ~(is_terminal & is_excluded_answer & (entity != query.target))
    is_visited = functools.reduce(jnp.logical_or, (entity == visited for visited in state.visited_entities))
    mask = jnp.where(state.terminated | ~mask.any(), indices == 0, mask)
    return Actions(relation, entity, mask, (indices > 0) & is_visited)


def is_hidden_edge(graph: Graph, query: Query, source: Array, relation: Array, entity: Array) -> Array:
    """Returns whether one `query` hides each edge (`source`, `relation`, `entity`). The three broadcast."""
    hide_mirrors = False if query.hide_mirrors is None else query.hide_mirrors
    is_forward, is_backward = (
        match_relations(relation, hidden_relation, graph.mirror_classes, hide_mirrors)
        for hidden_relation in (query.relation, graph.invert_relation(query.relation))
    )
    if query.hide_pair is not None:
        is_pair_hidden = query.hide_pair & (relation != graph.self_loop)
        is_forward, is_backward = is_forward | is_pair_hidden, is_backward | is_pair_hidden
    is_query_edge = (source == query.head) & is_forward & (entity == query.target)
    return is_query_edge | ((source == query.target) & is_backward & (entity == query.head))


def find_terminal_actions(state: State, rules: Rules, width: int) -> Array:
    """Returns a mask [width] of the actions that would terminate the walk of one `state`."""
    return _is_terminal(state.hop + 1, jnp.where(jnp.arange(width) == 0, state.self_loop_count + 1, 0), rules)


def assert_query(query: Query, shape: tuple[int | None, ...] = ()) -> None:
    """Asserts that the ids of `query` are integer arrays of `shape`."""
    assert_arrays(int, shape, head=query.head, relation=query.relation, target=query.target)


def _assert_state(state: State) -> None:
    assert_arrays(int, (), entity=state.entity, hop=state.hop)
    assert_arrays(int, (None,), visited_entities=state.visited_entities)


def _is_terminal(hop: Array, self_loop_count: Array, rules: Rules) -> Array:
    return (hop >= rules.hops) | ((self_loop_count >= rules.max_loops) & (rules.max_loops > 0))
