"""The REINFORCE loss (Eq. 5-6)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.ops.assertions import assert_arrays
from gmh_jax.walker.adapter import PyTree
from gmh_jax.walker.dropout import KeepProbabilityFn
from gmh_jax.walker.env import Rules
from gmh_jax.walker.hop import Task
from gmh_jax.walker.policy import Policy
from gmh_jax.walker.reward import RewardFn, compute_hit_reward
from gmh_jax.walker.rollout import Trajectories, rollout

AdvantageFn = Callable[[Array], Array]
"""Maps one query's rewards [rollouts] to the weights [rollouts] of its walks."""


def use_raw_rewards(rewards: Array) -> Array:
    """Returns `rewards`, as in the published Eq. 6. This estimates the gradient of the expected reward."""
    return rewards


def normalise_rewards(rewards: Array, min_mean: float | None = None) -> Array:
    """Divides by the mean. This approaches the gradient of log E[reward], which weights hard and easy queries alike.

    A query whose mean is below `min_mean`, by default that of one hit, gets a proportionally smaller gradient.
    """
    return rewards / jnp.maximum(rewards.mean(), min_mean or 1 / len(rewards))


def subtract_leave_one_out_mean(rewards: Array) -> Array:
    """Subtracts an unbiased baseline. Only for on-policy walks: under action dropout, negative weights diverge."""
    return rewards - (rewards.sum() - rewards) / max(len(rewards) - 1, 1)


def subtract_baseline(rewards: Array, baseline: Array | float) -> Array:
    """Subtracts `baseline`, which in MINERVA is a moving average of the reward. Only for on-policy walks."""
    return rewards - baseline


def reinforce_loss(
    params: PyTree,
    keys: Array,
    task: Task,
    *,
    policy: Policy,
    rules: Rules,
    rollouts: int,
    reward: RewardFn = compute_hit_reward,
    advantage: AdvantageFn = use_raw_rewards,
    keep: KeepProbabilityFn | None = None,
    guided: bool = False,
    entropy_weight: Array | float = 0.0,
) -> tuple[Array, dict[str, Array]]:
    """Samples walks and computes their REINFORCE loss.

        loss = -mean over walks of [A * sum_t log pi(a_t | s_t) + entropy_weight * sum_t H(pi(. | s_t)) / hops]

    where A is the walk's entry in `advantage(rewards of its query)`, and has no gradient. Each reward is first
    multiplied by its walk's importance weight.

    Args:
      params, keys, task, policy, rules, rollouts, keep, guided: as in `rollout`.
      reward: maps (query, one walk, the scorer's logit for its last entity) to a scalar.
      advantage: maps one query's rewards [rollouts] to weights [rollouts].
      entropy_weight: a scalar.

    Returns:
      The scalar loss, and the scalar means "reward", "hit_rate", "entropy" and "steps".
    """
    walks = rollout(params, keys, task, policy=policy, rules=rules, rollouts=rollouts, keep=keep, guided=guided)
    return trajectory_loss(task, walks, reward, advantage, entropy_weight)


def trajectory_loss(
    task: Task, walks: Trajectories, reward: RewardFn, advantage: AdvantageFn, entropy_weight: Array | float
) -> tuple[Array, dict[str, Array]]:
    """Computes the `reinforce_loss` of `walks` that are already sampled."""
    assert_arrays(None, (), entropy_weight=entropy_weight)
    final_entities = walks.entity[..., -1]
    if task.scorer_logits is None:
        scorer_logits = jnp.zeros(final_entities.shape)
    else:
        scorer_logits = jax.vmap(task.scorer_logits.gather)(jnp.arange(len(final_entities)), final_entities)
    rewards = jax.vmap(jax.vmap(reward, in_axes=(None, 0, 0)))(task.queries, walks, scorer_logits)
    assert_arrays(None, final_entities.shape, rewards=rewards)
    if not jnp.issubdtype(rewards.dtype, jnp.floating):
        rewards = rewards.astype(jnp.float32)  # Booleans cannot be subtracted from each other.
    importance_weights = jnp.exp(walks.log_weight.sum(-1))
    rewards *= importance_weights
    advantages = jax.lax.stop_gradient(jax.vmap(advantage)(rewards))
    assert_arrays(None, final_entities.shape, advantages=advantages)
    entropy = walks.entropy.mean()
    loss = -(advantages * walks.log_prob.sum(-1)).mean() - entropy_weight * entropy
    return loss, {
        "reward": rewards.mean(),
        "hit_rate": (importance_weights * (final_entities == task.queries.target[:, None])).mean(),
        "entropy": entropy,
        "steps": walks.active.sum(-1).mean(),
    }
