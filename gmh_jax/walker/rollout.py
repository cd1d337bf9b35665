"""Samples walks, one hop at a time."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.graph import Graph
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.assertions import assert_arrays
from gmh_jax.ops.bucketing import map_rows
from gmh_jax.ops.control_flow import scan_hops, should_peel_hops
from gmh_jax.walker import env, guidance
from gmh_jax.walker.adapter import PolicyAdapter, PyTree, count_elements
from gmh_jax.walker.dropout import KeepProbabilityFn, sample_action
from gmh_jax.walker.env import Rules, State
from gmh_jax.walker.hop import Task, WalkerBatch, evaluate_policy, gather_tree, init_walker_batch
from gmh_jax.walker.policy import Policy


class Trajectories(NamedTuple):
    """Each field is [queries, rollouts, hops]. After termination, a walk has self-loops and zeros."""

    relation: Array
    entity: Array  # The entity after each hop.
    log_prob: Array  # Of the sampled action, under the policy without action dropout.
    entropy: Array
    active: Array  # False once the walker has terminated.
    target_log_prob: Array  # The log-probability that this hop ends on the target, or MASKED_SCORE.
    is_representative: Array  # False if an earlier walk of the query is identical before this hop.
    log_weight: Array  # The log of the action's importance weight: 0 unless the walk is guided.


class _Guidance(NamedTuple):
    graph: Graph
    distances: Array  # [queries, table size]
    state: State  # [walkers]


class _SamplingInputs(NamedTuple):
    log_probs: Array  # [evaluated walkers, width]
    keep_probabilities: Array | None  # [evaluated walkers, width]
    representative_index: Array  # [walkers]: each walker's row in the arrays above.
    degrees: Array  # [walkers]
    keys: Array  # [walkers]
    guidance: _Guidance | None


def rollout(
    params: PyTree,
    keys: Array,
    task: Task,
    *,
    policy: Policy,
    rules: Rules,
    rollouts: int,
    keep: KeepProbabilityFn | None = None,
    guided: bool = False,
) -> Trajectories:
    """Samples walks from the head of each query.

    The walkers of a query that have taken the same actions have the same distribution, so only the first of them, their
    representative, computes it. Each still samples its own dropout mask and action.

    Args:
      params: the policy's parameters.
      keys: one key for each query: typed keys [queries], or those of `jax.random.PRNGKey`, uint32 [queries, 2].
      task: the graph and the queries.
      policy: see `Policy`.
      rules: the termination conditions.
      rollouts: the number of walks for each query.
      keep: the action dropout, from `walker.dropout`. None keeps every action.
      guided: whether walks are sampled towards each query's target. `log_weight` corrects for that.

    Returns:
      Arrays [queries, rollouts, hops].

    Raises:
      InputError: if `rules.hops` exceeds the number of hops that the policy attends over.
    """
    env.assert_query(task.queries, (None,))
    graph, num_queries = task.graph, len(task.queries.head)
    keys = _convert_keys(keys, num_queries)
    adapter = PolicyAdapter(policy)
    weights = adapter.prepare(params)
    walker_index = jnp.arange(num_queries * rollouts)
    query_index = walker_index // rollouts
    if guided:
        distances = jax.vmap(lambda query: guidance.compute_target_distances(graph, query, rules.hops - 1))(
            task.queries
        )

    def sample_hop(
        walkers: WalkerBatch, hop: Array, root_walkers: WalkerBatch | None = None
    ) -> tuple[WalkerBatch, Trajectories]:
        """Advances `walkers`. At the first hop, `root_walkers` may represent them with one walker for each query."""
        hop_keys = jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, hop), 1 + rollouts))(keys)
        state = walkers.state
        active = ~state.terminated
        representative_index = _find_representatives(walkers, rollouts)
        is_representative = representative_index == walker_index
        if root_walkers is None:
            evaluated_walkers, active_mask = walkers, active & is_representative
        else:
            evaluated_walkers, active_mask = root_walkers, ~root_walkers.state.terminated
            representative_index = query_index
        carry, distribution = evaluate_policy(
            weights, task, evaluated_walkers, active_mask, hop_keys[:, 0], policy=adapter, rules=rules
        )

        degrees = jnp.where(active, graph.get_degree(state.entity), 0)
        keep_probabilities = None if keep is None else keep(distribution.scorer_logits)
        log_probs, keep_probabilities = jax.lax.stop_gradient((distribution.log_probs, keep_probabilities))
        walker_keys = hop_keys[:, 1:].reshape(-1)
        target_guidance = _Guidance(graph, distances, state) if guided else None
        inputs = _SamplingInputs(
            log_probs, keep_probabilities, representative_index, degrees, walker_keys, target_guidance
        )
        sample_row = partial(_sample_walker_action, rules)
        action_index, log_weight = map_rows(sample_row, graph.widths, degrees, None, None, inputs)

        next_state = jax.vmap(partial(env.step, graph, rules=rules))(state, action_index)
        final_log_prob = jnp.where(state.entity == jnp.repeat(task.queries.target, rollouts), 0, MASKED_SCORE)
        return WalkerBatch(next_state, carry, representative_index), Trajectories(
            relation=next_state.relation,
            entity=next_state.entity,
            log_prob=jnp.where(active, distribution.log_probs[representative_index, action_index], 0),
            entropy=jnp.where(active, distribution.entropy[representative_index], 0),
            active=active,
            target_log_prob=jnp.where(active, distribution.target_log_prob[representative_index], final_log_prob),
            is_representative=is_representative,
            log_weight=log_weight,
        )

    walkers = init_walker_batch(task, rollouts, adapter, rules)._replace(carry_index=query_index * rollouts)
    if should_peel_hops(rules.hops, count_elements(adapter.blank())):
        steps = []
        for hop in range(rules.hops):
            root_walkers = init_walker_batch(task, 1, adapter, rules) if hop == 0 else None
            walkers, step = sample_hop(walkers, jnp.array(hop), root_walkers)
            steps.append(step)
        walks = jax.tree.map(lambda *leaves: jnp.stack(leaves), *steps)
    else:
        _, walks = scan_hops(sample_hop, walkers, jnp.arange(rules.hops))
    return jax.tree.map(lambda leaf: leaf.T.reshape(num_queries, rollouts, rules.hops), walks)


def _convert_keys(keys: Array, num_queries: int) -> Array:
    """Returns `keys` as typed keys [num_queries]."""
    if not jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):
        assert_arrays(jnp.uint32, (num_queries, None), keys=keys)
        keys = jax.random.wrap_key_data(keys)
    assert_arrays(None, (num_queries,), keys=keys)
    return keys


def _find_representatives(walkers: WalkerBatch, rollouts: int) -> Array:
    """Returns, for each walker, the index of the first one of its query with the same carry and latest step."""
    carry_index, relation, entity = (
        values.reshape(-1, rollouts, 1)
        for values in (walkers.carry_index, walkers.state.relation, walkers.state.entity)
    )
    is_equal = (carry_index == carry_index.mT) & (relation == relation.mT) & (entity == entity.mT)
    return (is_equal.argmax(-1) + rollouts * jnp.arange(len(is_equal))[:, None]).reshape(-1)


def _sample_walker_action(
    rules: Rules, width: int, _params: None, _row: None, inputs: _SamplingInputs, index: Array
) -> tuple[Array, Array]:
    """Returns the index of one walker's action, and the log of its importance weight."""
    row = inputs.representative_index[index]
    log_probs = jnp.where(jnp.arange(width) < inputs.degrees[index], inputs.log_probs[row, :width], MASKED_SCORE)
    keep_probabilities = None if inputs.keep_probabilities is None else inputs.keep_probabilities[row, :width]
    proposal = log_probs
    if inputs.guidance is not None:
        graph, table, states = inputs.guidance
        state, query_index = gather_tree(states, index), index // (len(inputs.degrees) // len(table))
        distances = guidance.get_distance(table, query_index, graph.get_edge(state.entity, jnp.arange(width))[1])
        proposal = guidance.compute_proposal(log_probs, distances, state, rules)
    action_index = sample_action(inputs.keys[index], proposal, keep_probabilities)
    return action_index, log_probs[action_index] - proposal[action_index]
