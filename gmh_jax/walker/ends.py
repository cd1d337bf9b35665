"""The most probable ends of a beam search, with the walks that reach them: the input of the readout."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.graph import Graph
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.indexing import select_top_k
from gmh_jax.walker import env
from gmh_jax.walker.beam import Beam, select_top_walks
from gmh_jax.walker.env import Query
from gmh_jax.walker.hop import Task

_END_COUNT = 128
_WALK_COUNT = 256


class WalkEnds(NamedTuple):
    """The shapes are those of one query. Nothing here depends on its target, apart from the edges that it hides."""

    query_relation: Array
    entity: Array  # [ends], in descending probability.
    log_prob: Array  # [ends]: the entity's score; MASKED_SCORE for padding.
    degree: Array  # [ends]: the number of its visible edges.
    answer_count: Array  # [ends]: the number of other facts of the query's relation that it answers.
    link_relation: Array  # [ends]: that of a visible edge from the head to it, or else the self-loop.
    walk_end: Array  # [walks]: an index into the ends, or their number for padding.
    walk_relations: Array  # [walks, hops]
    walk_log_prob: Array  # [walks]


def collect_ends(task: Task, paths: Beam, scores: Array) -> WalkEnds:
    """Returns the ends of each query, given `paths` from `beam_search` and their `scores` [queries, entities]."""
    graph = task.graph
    log_prob, entity = select_top_k(scores, min(_END_COUNT, graph.num_entities))
    walks = select_top_walks(graph, paths, _WALK_COUNT)
    is_same = (walks.entity[..., -1:] == entity[:, None]) & (walks.score[..., None] > MASKED_SCORE / 2)
    walk_end = jnp.where(is_same, jnp.arange(entity.shape[1]), entity.shape[1]).min(-1)
    statistics = jax.vmap(_get_end_statistics, in_axes=(None, 0, 0))(graph, task.queries, entity)
    return WalkEnds(task.queries.relation, entity, log_prob, *statistics, walk_end, walks.relation, walks.score)


def _get_end_statistics(graph: Graph, query: Query, entity: Array) -> tuple[Array, Array, Array]:
    """Returns `degree`, `answer_count` and `link_relation`, as they would be if the query's own fact were unknown."""
    offsets = jnp.arange(graph.widths[-1])
    is_target = entity == query.target
    target = jnp.maximum(query.target, 0)
    target_edges = graph.get_edge(target, offsets)
    hidden_count = env.is_hidden_edge(graph, query, target, *target_edges).sum()
    degree = graph.get_degree(entity) - 1 - (is_target | (entity == query.head)) * hidden_count

    start, stop = graph.answers.find_range(entity, graph.invert_relation(query.relation))

    relation, neighbour = graph.get_edge(query.head, offsets)
    neighbour = jnp.where(env.is_hidden_edge(graph, query, query.head, relation, neighbour), -1, neighbour)
    link_relation = jnp.where(neighbour == entity[:, None], relation, graph.self_loop).min(-1)
    return degree, stop - start - is_target, link_relation
