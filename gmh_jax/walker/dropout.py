"""Action dropout. It changes which actions are sampled, never the probabilities in the loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.model import MASKED_SCORE

KeepProbabilityFn = Callable[[Array], Array]
"""Maps the scorer's logit for each action to the probability that the action is kept."""


def make_differentiated_dropout(rate: Array | float = 1.0, guidance: Array | float = 1.0) -> KeepProbabilityFn:
    """Returns Eq. 4 with gk as the scorer's logit. The default arguments give the published equation.

    An action is dropped with probability `rate * (1 - guidance * sigmoid(gk))`.
    """
    return lambda scorer_logits: 1 - rate * (1 - guidance * jax.nn.sigmoid(scorer_logits))


def make_literal_dropout(rate: Array | float = 1.0, guidance: Array | float = 1.0) -> KeepProbabilityFn:
    """Returns Eq. 4 with gk as the scorer's probability."""
    return lambda scorer_logits: make_differentiated_dropout(rate, guidance)(jax.nn.sigmoid(scorer_logits))


def make_random_dropout(rate: Array | float) -> KeepProbabilityFn:
    """Returns MultiHop's dropout, which drops every action with probability `rate`."""
    return lambda scorer_logits: jnp.full_like(scorer_logits, 1 - rate)


def sample_action(key: Array, log_probs: Array, keep_probabilities: Array | None) -> Array:
    """Samples an index from `log_probs` [width] restricted to the kept actions, or unrestricted if none is kept.

    Whether action i is kept depends only on `key`, i and its probability, so padding does not affect the result.
    """
    is_allowed = log_probs > MASKED_SCORE / 2
    uniforms = _sample_uniforms(key, 1 if keep_probabilities is None else 1 + len(keep_probabilities))
    if keep_probabilities is not None:
        is_kept = is_allowed & (uniforms[1:] < keep_probabilities)
        is_allowed = jnp.where(is_kept.any(), is_kept, is_allowed)
    log_probs = jnp.where(is_allowed, log_probs, MASKED_SCORE)
    weights = jnp.exp(log_probs - log_probs.max())
    cumulative = jnp.cumsum(weights)
    # The last non-empty interval that starts at or before the sample, so rounding never selects a masked action.
    is_candidate = (weights > 0) & (cumulative - weights <= uniforms[0] * cumulative[-1])
    indices = jnp.arange(len(weights))
    return jnp.where(is_candidate | (indices == jnp.argmax(weights > 0)), indices, 0).max()


def _sample_uniforms(key: Array, sample_count: int) -> Array:
    """Samples from [0, 1) by applying MurmurHash3's finaliser to a keyed counter.

    XLA fuses this with its consumer. `jax.random.uniform` is a loop on the CPU, and took up to 1/7 of a training step.
    """
    words = jax.random.key_data(key)
    bits = words[0] + jnp.arange(sample_count, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16) ^ words[1]) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return ((bits ^ (bits >> 16)) >> 8).astype(jnp.float32) / 2**24
