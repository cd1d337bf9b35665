"""The exact-last-hop objective: walks are sampled up to their last hop, which is marginalised."""

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.assertions import assert_arrays
from gmh_jax.walker.rollout import Trajectories


def exact_last_hop_loss(walks: Trajectories, entropy_weight: Array | float = 0.0) -> Array:
    """Computes the negative log-likelihood of the targets, summed exactly over the last hop.

        loss = -mean over queries of log sum_p P(p) * P(target | p) - entropy_weight * mean entropy

    where p ranges over the distinct sampled prefixes of `hops - 1` steps. A query whose sum is 0 contributes 0.

    The sum is a lower bound on the probability of ending at the target, and equals it once every prefix is sampled. It
    needs no importance weights, so action dropout only increases its coverage.

    Args:
      walks: from `rollout`, with arrays [queries, rollouts, hops].
      entropy_weight: a scalar.
    """
    assert_arrays(float, (None, None, None), log_prob=walks.log_prob)
    assert_arrays(float, walks.log_prob.shape, target_log_prob=walks.target_log_prob, entropy=walks.entropy)
    assert_arrays(None, (), entropy_weight=entropy_weight)
    path_log_probs = walks.log_prob[..., :-1].sum(-1) + walks.target_log_prob[..., -1]
    log_likelihood = jax.nn.logsumexp(jnp.where(walks.is_representative[..., -1], path_log_probs, MASKED_SCORE), -1)
    log_likelihood = jnp.where(log_likelihood > MASKED_SCORE / 2, log_likelihood, 0)
    return -log_likelihood.mean() - entropy_weight * walks.entropy.mean()
