"""Dropout that draws a quarter of the random bits of `flax.linen.Dropout`."""

import jax
import jax.numpy as jnp
from jax import Array


def apply_dropout(key: Array, values: Array, rate: float) -> Array:
    """Applies inverted dropout. Each value gets one random byte, so `rate` is rounded to a multiple of 1/256."""
    threshold = round(rate * 256)
    if threshold == 0:
        return values
    *batch_shape, length = values.shape
    random_words = jax.random.bits(key, (*batch_shape, -(-length // 4)))
    random_bytes = jax.lax.bitcast_convert_type(random_words, jnp.uint8).reshape(*batch_shape, -1)[..., :length]
    return jnp.where(random_bytes >= threshold, values * (256 / (256 - threshold)), 0)
