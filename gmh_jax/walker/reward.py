"""Terminal rewards, each a function of one walk."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.walker.env import Query
from gmh_jax.walker.rollout import Trajectories

RewardFn = Callable[[Query, Trajectories, Array], Array]
"""Maps (query, one walk with fields [hops], the scorer's logit for its last entity) to a scalar."""


def compute_hit_reward(query: Query, walk: Trajectories, scorer_logit: Array) -> Array:
    """Returns GMH's reward: 1 at the target, else 0."""
    return (walk.entity[-1] == query.target).astype(jnp.float32)


def compute_shaped_reward(query: Query, walk: Trajectories, scorer_logit: Array) -> Array:
    """Returns MultiHop's reward: 1 at the target, else the scorer's probability."""
    return jnp.where(walk.entity[-1] == query.target, 1.0, jax.nn.sigmoid(scorer_logit))


def discount_reward(reward: RewardFn, discount: float, self_loop: int) -> RewardFn:
    """Returns `reward` multiplied by `discount` for each step whose relation is not `self_loop`."""

    def compute_discounted_reward(query: Query, walk: Trajectories, scorer_logit: Array) -> Array:
        return reward(query, walk, scorer_logit) * discount ** (walk.relation != self_loop).sum()

    return compute_discounted_reward
