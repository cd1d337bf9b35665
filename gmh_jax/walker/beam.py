"""Beam search. Every hop but the last keeps the best `beam` paths; the last hop keeps all of their extensions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.data.adjacency import WIDTH_ALIGNMENT
from gmh_jax.graph import Graph
from gmh_jax.model import MASKED_SCORE, Paths
from gmh_jax.ops.assertions import assert_arrays
from gmh_jax.ops.control_flow import fold_segments, select_branch
from gmh_jax.ops.indexing import find_first_occurrences, select_top_k
from gmh_jax.walker import env
from gmh_jax.walker.adapter import PolicyAdapter, PyTree
from gmh_jax.walker.env import Rules, State
from gmh_jax.walker.hop import Task, WalkerBatch, evaluate_policy, gather_tree, init_walker_batch
from gmh_jax.walker.policy import Policy

_NO_CANDIDATE = jnp.iinfo(jnp.int32).max
_MERGED_CANDIDATES_PER_PATH = 3


class Beam(NamedTuple):
    """Paths [queries, beam] with the distributions of their next actions.

    A candidate is a path extended by one action. Its index is `path_index * width + action_index`.
    """

    state: State
    score: Array  # The log-probability of the path and of those merged into it; MASKED_SCORE for an empty slot.
    relations: Array  # [queries, beam, hops]
    entities: Array  # [queries, beam, hops]
    log_probs: Array  # [queries, beam, width]
    own_score: Array  # The log-probability of the path alone.


class _Candidates(NamedTuple):
    score: Array
    ids: Array  # Candidate indices; see `Beam`.


def beam_search(
    params: PyTree, task: Task, *, policy: Policy, rules: Rules, beam: int, merge_paths: bool = False
) -> Beam:
    """Searches for the most probable paths from the head of each query.

    Args:
      params: the policy's parameters.
      task: the graph and the queries.
      policy: see `Policy`.
      rules: the termination conditions.
      beam: the number of paths kept for each query.
      merge_paths: whether paths that reach the same entity in the same hop continue as the most probable of them, with
        their total probability.

    Returns:
      The beam before its last hop, for `entity_scores` and `best_paths`.

    Raises:
      InputError: if `rules.hops` exceeds the number of hops that the policy attends over.
    """
    env.assert_query(task.queries, (None,))
    graph, num_queries = task.graph, len(task.queries.head)
    adapter = PolicyAdapter(policy)
    weights = adapter.prepare(params)
    query_index = jnp.arange(num_queries)[:, None]

    def group_by_query[Tree](tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: leaf.reshape(num_queries, beam, *leaf.shape[1:]), tree)

    def extend_paths(paths: Beam, hop: Array) -> tuple[State, Array, Array, Array, Array, Array]:
        """Returns the fields of the next beam other than `log_probs`, and the flat index of each path's parent."""
        select_candidates = _select_merged_candidates if merge_paths else _select_top_candidates
        score, candidate = select_candidates(graph, paths, beam)
        parent, action_index = jnp.divmod(candidate, graph.widths[-1])
        state, relations, entities = gather_tree((paths.state, paths.relations, paths.entities), (query_index, parent))
        state = jax.vmap(jax.vmap(partial(env.step, graph, rules=rules)))(state, action_index)
        relations = relations.at[..., hop].set(state.relation)
        entities = entities.at[..., hop].set(state.entity)
        own_score = paths.own_score[query_index, parent] + paths.log_probs[query_index, parent, action_index]
        own_score = jnp.where(_is_unmasked(score), own_score, MASKED_SCORE)
        return state, score, relations, entities, own_score, (query_index * beam + parent).reshape(-1)

    def search_hop(hop: Array, loop_state: tuple[Beam, PyTree]) -> tuple[Beam, PyTree]:
        paths, carry = loop_state
        state, score, relations, entities, own_score, carry_index = select_branch(
            hop > 0,
            lambda: extend_paths(paths, hop - 1),
            lambda: (
                paths.state,
                paths.score,
                paths.relations,
                paths.entities,
                paths.own_score,
                initial_walkers.carry_index,
            ),
        )
        walkers = WalkerBatch(jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), state), carry, carry_index)
        active_mask = (_is_unmasked(score) & ~state.terminated).reshape(-1)
        carry, distribution = evaluate_policy(weights, task, walkers, active_mask, None, policy=adapter, rules=rules)
        # A terminated path's row is zero, so its one candidate, the self-loop, has probability 1.
        return Beam(state, score, relations, entities, group_by_query(distribution.log_probs), own_score), carry

    initial_walkers = init_walker_batch(task, beam, adapter, rules)
    empty_steps = jnp.zeros((num_queries, beam, rules.hops), jnp.int32)
    initial_score = jnp.full((num_queries, beam), MASKED_SCORE, jnp.float32).at[:, 0].set(0)
    initial_paths = Beam(
        state=group_by_query(initial_walkers.state),
        score=initial_score,
        relations=empty_steps,
        entities=empty_steps,
        log_probs=jnp.zeros((num_queries, beam, graph.widths[-1])),
        own_score=initial_score,
    )
    return jax.lax.fori_loop(0, rules.hops, search_hop, (initial_paths, initial_walkers.carry))[0]


def entity_scores(graph: Graph, paths: Beam, merge: str = "sum") -> Array:
    """Scores every entity by the candidates that end on it.

    Args:
      graph: the graph that was searched.
      paths: from `beam_search`.
      merge: "sum" for the total probability of an entity's paths, or "max" for that of its best path.

    Returns:
      Log-probabilities [queries, entities], with MASKED_SCORE at entities that no path reaches.
    """
    _assert_beam(graph, paths)
    query_index = jnp.arange(len(paths.score))[:, None]

    def update_max(max_scores: Array, block: _Candidates, entity: Array) -> Array:
        return max_scores.at[query_index, entity].max(block.score)

    masked_scores = jnp.full((len(query_index), graph.num_entities), MASKED_SCORE, jnp.float32)
    max_scores = _fold_candidates(graph, paths, masked_scores, update_max)
    if merge == "max":
        return max_scores

    def update_sum(sums: Array, block: _Candidates, entity: Array) -> Array:
        return sums.at[query_index, entity].add(jnp.exp(block.score - max_scores[query_index, entity]))

    sums = _fold_candidates(graph, paths, jnp.zeros_like(max_scores), update_sum)
    return jnp.where(_is_unmasked(max_scores), max_scores + jnp.log(sums), MASKED_SCORE)


def best_paths(graph: Graph, paths: Beam, answers: Array, count: int, discount: float = 1.0) -> Paths:
    """Extracts the most probable paths to each answer.

    Args:
      graph: the graph that was searched.
      paths: from `beam_search`.
      answers: entity ids [queries, answers], distinct within a row.
      count: the number of paths for each answer.
      discount: a factor on a path's probability for each edge, so that shorter paths come first.

    Returns:
      Arrays [queries, answers, count, ...], in descending score.
    """
    _assert_beam(graph, paths)
    assert_arrays(int, (len(paths.score), None), answers=answers)
    move_count = (paths.relations[..., :-1] != graph.self_loop).sum(-1)
    paths = paths._replace(
        score=paths.own_score + move_count * jnp.log(discount),
        log_probs=paths.log_probs.at[..., 1:].add(jnp.log(discount)),
    )
    num_queries, num_answers = answers.shape
    query_index = jnp.arange(num_queries)[:, None]
    # The other entities get an out-of-range column, so their updates are dropped.
    answer_column = jnp.full((num_queries, graph.num_entities), num_answers)
    answer_column = answer_column.at[query_index, answers].set(jnp.arange(num_answers))

    def fill_candidates(score: float) -> _Candidates:
        return _Candidates(jnp.full(answers.shape, score, jnp.float32), jnp.full(answers.shape, _NO_CANDIDATE))

    def find_next_best(previous: _Candidates, _: None) -> tuple[_Candidates, _Candidates]:
        """Finds each answer's candidate after `previous`, ordered by descending score and then by ascending id."""

        def update_best(best: _Candidates, block: _Candidates, entity: Array) -> _Candidates:
            index = (query_index, answer_column[query_index, entity])
            previous_score, previous_id = gather_tree(previous, index)
            is_later = (block.score < previous_score) | ((block.score == previous_score) & (block.ids > previous_id))
            score = jnp.where(is_later, block.score, MASKED_SCORE)
            best_score = best.score.at[index].max(score)
            best_ids = jnp.where(best_score == best.score, best.ids, _NO_CANDIDATE)
            best_ids = best_ids.at[index].min(jnp.where(score == best_score[index], block.ids, _NO_CANDIDATE))
            return _Candidates(best_score, best_ids)

        best = _fold_candidates(graph, paths, fill_candidates(MASKED_SCORE), update_best)
        return best, best

    _, ranked = jax.lax.scan(find_next_best, fill_candidates(jnp.inf), length=count)
    return _complete_paths(graph, paths, _Candidates(*(jnp.moveaxis(leaf, 0, -1) for leaf in ranked)))


def select_top_walks(graph: Graph, paths: Beam, count: int) -> Paths:
    """Returns the `count` most probable walks of each query, to any entity, as arrays [queries, count, ...]."""
    return _complete_paths(graph, paths, _select_top_candidates(graph, paths, count))


def _complete_paths(graph: Graph, paths: Beam, candidates: _Candidates) -> Paths:
    """Returns the walks of `candidates` [queries, ...]."""
    score, candidate = candidates
    parent, action_index = jnp.divmod(jnp.where(_is_unmasked(score), candidate, 0), graph.widths[-1])
    index = (jnp.indices(score.shape, sparse=True)[0], parent)
    relation, entity = graph.get_edge(paths.state.entity[index], action_index)
    return Paths(paths.relations[index].at[..., -1].set(relation), paths.entities[index].at[..., -1].set(entity), score)


def _assert_beam(graph: Graph, paths: Beam) -> None:
    assert_arrays(float, (None, None), score=paths.score)
    assert_arrays(float, (*paths.score.shape, graph.widths[-1]), log_probs=paths.log_probs)


def _is_unmasked(score: Array) -> Array:
    """Returns True for NaN too, so that it reaches the caller and is reported."""
    return ~(score < MASKED_SCORE / 2)


def _select_top_candidates(graph: Graph, paths: Beam, k: int) -> _Candidates:
    def merge_block(top: _Candidates, block: _Candidates, _entity: Array) -> _Candidates:
        score, order = select_top_k(jnp.concatenate([top.score, block.score], -1), k)
        return _Candidates(score, jnp.take_along_axis(jnp.concatenate([top.ids, block.ids], -1), order, -1))

    shape = (len(paths.score), k)
    empty = _Candidates(jnp.full(shape, MASKED_SCORE, jnp.float32), jnp.zeros(shape, jnp.int32))
    return _fold_candidates(graph, paths, empty, merge_block)


def _select_merged_candidates(graph: Graph, paths: Beam, k: int) -> _Candidates:
    """Merges those of the top candidates that end on the same entity, and returns the `k` best results."""
    score, candidate = _select_top_candidates(graph, paths, _MERGED_CANDIDATES_PER_PATH * k)
    parent, action_index = jnp.divmod(candidate, graph.widths[-1])
    _, entity = graph.get_edge(jnp.take_along_axis(paths.state.entity, parent, -1), action_index)
    # A self-loop may terminate the walk, so it is never merged with a move.
    ids = 2 * entity + (action_index == 0)
    first_index = jax.vmap(partial(find_first_occurrences, id_limit=2 * graph.num_entities))(ids)
    ratios = jnp.exp(score - jnp.take_along_axis(score, first_index, -1))
    sums = jnp.zeros_like(score).at[jnp.arange(len(score))[:, None], first_index].add(ratios)
    score, order = select_top_k(jnp.where(sums == 0, MASKED_SCORE, score + jnp.log(sums)), k)
    return _Candidates(score, jnp.take_along_axis(candidate, order, -1))


def _fold_candidates[Carry](
    graph: Graph, paths: Beam, carry: Carry, visit: Callable[[Carry, _Candidates, Array], Carry]
) -> Carry:
    """Folds `visit(carry, candidates, their last entities)` over blocks [queries, n] that cover all candidates once.

    Padding has the score MASKED_SCORE and an out-of-range entity.
    """
    num_queries, beam, width = paths.log_probs.shape
    query_index = jnp.arange(num_queries)[:, None]
    degrees = jnp.where(paths.state.terminated, 1, graph.get_degree(paths.state.entity)) * _is_unmasked(paths.score)
    log_probs = paths.log_probs.reshape(num_queries, beam, -1, WIDTH_ALIGNMENT)

    def visit_tiles(carry: Carry, parent: Array, tile: Array) -> Carry:
        """Visits tiles, each of WIDTH_ALIGNMENT consecutive actions of the path `parent`."""
        index = (query_index, parent)
        action_index = tile[..., None] * WIDTH_ALIGNMENT + jnp.arange(WIDTH_ALIGNMENT)
        score = paths.score[index][..., None] + log_probs[query_index, parent, tile]
        is_valid = (action_index < degrees[index][..., None]) & _is_unmasked(score)
        _, entity = graph.get_edge(paths.state.entity[index][..., None], action_index)
        candidate = parent[..., None] * width + jnp.minimum(action_index, width - 1)
        score = jnp.where(is_valid, score, MASKED_SCORE)
        entity = jnp.where(is_valid, entity, graph.num_entities)
        block = _Candidates(score.reshape(num_queries, -1), candidate.reshape(num_queries, -1))
        return visit(carry, block, entity.reshape(num_queries, -1))

    return fold_segments(visit_tiles, carry, -(-degrees // WIDTH_ALIGNMENT), width // WIDTH_ALIGNMENT)
