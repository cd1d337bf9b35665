"""Assertions on the arguments of flow's public functions. They run when a function is traced."""

from jax.typing import ArrayLike
lazy import chex


def assert_scalar_ids(**ids: ArrayLike) -> None:
    """Asserts that each keyword argument is one integer."""
    for name, value in ids.items():
        chex.assert_rank(value, 0, custom_message=f"`{name}` must be a scalar. Use jax.vmap for a batch.")
        chex.assert_type(value, int, custom_message=f"`{name}` must be an integer id.")


def assert_single_query(logit: ArrayLike) -> None:
    """Asserts that `logit`, a field of a `Flow`, has no batch axis."""
    chex.assert_rank(logit, 1, custom_message="`flow` must be the result of one query. Use jax.vmap for a batch.")
