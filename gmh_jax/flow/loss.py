"""Flow's training loss for one query."""

import jax
import jax.numpy as jnp
from jax import Array
lazy import chex

from gmh_jax.flow.checks import assert_scalar_ids, assert_single_query
from gmh_jax.flow.network import EPSILON
from gmh_jax.flow.propagate import Flow
from gmh_jax.model import MASKED_SCORE


def flow_loss(flow: Flow, target: Array, negative_mask: Array, mass_weight: float) -> tuple[Array, dict[str, Array]]:
    """Computes the cross-entropy over the target, the negatives and the class "not reached", plus a mass term.

    With logits z, masses m, negatives N and target t:

        t in the frontier:  log(1 + exp(z[t]) + sum(exp(z[N]))) - z[t] - mass_weight * log(m[t])
        otherwise:          log(1 + sum(exp(z[N])))

    The 1 is the class "not reached". The mass term trains the edge logits to keep the target within the budget.

    Args:
      flow: from `propagate`, for one query.
      target: an int scalar, the id of the correct answer.
      negative_mask: bool [entities], aligned with `flow.frontier`. False at padding and at other correct answers.
      mass_weight: a scalar, the weight of the mass term.

    Returns:
      The scalar loss, and the metrics "ranking_loss" (the cross-entropy) and "reached" (1 if t is in the frontier).
    """
    assert_single_query(flow.logit)
    assert_scalar_ids(target=target)
    chex.assert_shape(
        negative_mask,
        flow.logit.shape if jnp.ndim(negative_mask) else (),
        custom_message="`negative_mask` must be aligned with `flow.frontier`.",
    )
    chex.assert_rank(mass_weight, 0, custom_message="`mass_weight` must be a scalar.")

    is_target = flow.frontier.entity == target
    target_mass = jnp.where(is_target, flow.frontier.mass, 0).sum()
    is_reached = target_mass > 0  # A frequent answer is scored even without mass.
    logits = jnp.append(jnp.where(is_target | negative_mask, flow.logit, MASKED_SCORE), 0)
    ranking_loss = jax.nn.logsumexp(logits) - jnp.where(is_target, flow.logit, 0).sum()
    mass_loss = -jnp.log(target_mass + EPSILON) * is_reached
    loss = ranking_loss + mass_weight * mass_loss
    return loss, {"ranking_loss": ranking_loss, "reached": is_reached.astype(jnp.float32)}
