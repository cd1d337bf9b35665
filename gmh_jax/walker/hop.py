"""One hop of the policy for a batch of walkers: the part that the rollout and the beam search share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.ensemble import ScorerLogits
from gmh_jax.errors import InputError
from gmh_jax.graph import Graph, IndexRange
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.bucketing import map_rows
from gmh_jax.walker import env
from gmh_jax.walker.adapter import PolicyAdapter, PreparedWeights, PyTree
from gmh_jax.walker.env import Actions, KnownAnswers, Query, Rules, State


class Task(NamedTuple):
    """A batch of queries on a graph."""

    graph: Graph
    queries: Query  # Each array is [queries, ...].
    scorer_logits: ScorerLogits | None = None  # None is equivalent to logits of 0.


class WalkerBatch(NamedTuple):
    """The same number of walkers for each query, flattened to [queries * walkers, ...]."""

    state: State
    carry: PyTree
    carry_index: Array  # The row of `carry` that belongs to each walker.


class ActionDistribution(NamedTuple):
    """Each walker's action distribution. Entries past its degree, and the rows of inactive walkers, are unspecified."""

    log_probs: Array  # [walkers, width]; MASKED_SCORE at masked actions.
    entropy: Array  # [walkers]
    scorer_logits: Array  # [walkers, width]
    target_log_prob: Array  # [walkers]: the log-probability of a step to the target, or MASKED_SCORE.


def gather_tree[Tree](tree: Tree, index: Array | tuple[Array | int, ...]) -> Tree:
    """Indexes every leaf of `tree`."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def init_walker_batch(task: Task, walkers_per_query: int, policy: PolicyAdapter, rules: Rules) -> WalkerBatch:
    """Returns walkers at each query's head."""
    if policy.max_hops is not None and rules.hops > policy.max_hops:
        raise InputError(
            f"rules.hops={rules.hops}, but the policy attends over {policy.max_hops} hops. Raise its WalkerConfig.hops."
        )
    state = jax.vmap(lambda query: env.reset(query, rules))(task.queries)
    state = jax.tree.map(lambda leaf: jnp.repeat(leaf, walkers_per_query, 0), state)
    num_walkers = len(state.entity)
    carry = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (num_walkers, *leaf.shape)), policy.blank())
    return WalkerBatch(state, carry, jnp.arange(num_walkers))


def evaluate_policy(
    weights: PreparedWeights,
    task: Task,
    walkers: WalkerBatch,
    active_mask: Array,
    keys: Array | None,
    *,
    policy: PolicyAdapter,
    rules: Rules,
) -> tuple[PyTree, ActionDistribution]:
    """Computes the new carry and the action distribution of each active walker.

    Args:
      weights: from `policy.prepare`.
      task: the queries of `walkers`.
      walkers: [queries * walkers_per_query].
      active_mask: [walkers]. The outputs are zero where it is False.
      keys: [queries] in training, and None in a search.
      policy, rules: static.
    """
    walkers_per_query = len(active_mask) // len(task.queries.head)

    def recall(_width: int, weights: PyTree, carry: PyTree, _constants: None, _index: Array) -> PyTree:
        return policy.recall(weights, carry)

    def observe(
        _width: int,
        weights: PyTree,
        carry_input: tuple[PyTree, PyTree],
        constants: tuple[Query, State, Array | None],
        index: Array,
    ) -> tuple[PyTree, PyTree]:
        queries, states, keys = constants
        query, key = gather_tree((queries, keys), index // walkers_per_query)
        return policy.observe(weights, *carry_input, remove_labels(query), gather_tree(states, index), key)

    def compute_distribution(
        width: int, weights: PyTree, embedding: PyTree, constants: tuple[Task, State], index: Array
    ) -> ActionDistribution:
        (graph, queries, batch_logits), states = constants
        query_index = index // walkers_per_query
        query = gather_tree(queries, query_index)
        state = gather_tree(states, index)
        actions = get_unlabelled_actions(graph, query, state, rules, width)
        scorer_logits = jnp.zeros(width) if batch_logits is None else batch_logits.gather(query_index, actions.entity)
        logits = policy.logits(weights, embedding, remove_labels(query), actions, scorer_logits)
        log_probs = jax.nn.log_softmax(jnp.where(actions.mask, logits, MASKED_SCORE))
        entropy = -jnp.where(actions.mask, jnp.exp(log_probs) * log_probs, 0).sum()
        target_log_prob = jax.nn.logsumexp(jnp.where(actions.entity == query.target, log_probs, MASKED_SCORE))
        return ActionDistribution(log_probs, entropy, scorer_logits, target_log_prob)

    row_sizes = active_mask.astype(jnp.int32)
    carry_leaves = jax.tree.leaves(walkers.carry)
    carry_count = len(carry_leaves[0] if carry_leaves else active_mask)  # A stateless policy has no leaves.
    is_carry_used = jnp.zeros(carry_count, jnp.int32).at[walkers.carry_index].max(row_sizes)
    recalled = map_rows(recall, (1,), is_carry_used, weights.recall, walkers.carry, None)

    constants = (task.queries, walkers.state, keys)
    carry, embedding = map_rows(
        observe, (1,), row_sizes, weights.observe, (walkers.carry, recalled), constants, walkers.carry_index
    )
    degrees = row_sizes * task.graph.get_degree(walkers.state.entity)
    return carry, map_rows(
        compute_distribution, task.graph.widths, degrees, weights.logits, embedding, (task, walkers.state)
    )


def remove_labels(query: Query) -> Query:
    """Returns `query` as a policy sees it. In training, the known answers include the target."""
    zero = jnp.zeros_like(query.target)
    return query._replace(target=jnp.full_like(zero, env.NO_TARGET), known=KnownAnswers(IndexRange(zero, zero)))


def get_unlabelled_actions(graph: Graph, query: Query, state: State, rules: Rules, width: int) -> Actions:
    """Returns the actions as a policy sees them: masked ones are self-loops, since one of them leads to the target."""
    relation, entity, mask, revisits = env.actions(graph, query, state, rules, width)
    return Actions(
        jnp.where(mask, relation, graph.self_loop), jnp.where(mask, entity, state.entity), mask, mask & revisits
    )
