"""Trace-time shape and dtype assertions for the documented pure functions. They add nothing to a compiled program."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from jax.typing import ArrayLike, DTypeLike
lazy import chex

Shape = tuple[int | None, ...]
"""None matches any size."""

_is_enabled = ContextVar("is_enabled", default=True)


@contextlib.contextmanager
def disable_assertions() -> Iterator[None]:
    """Skips the assertions, so that a command that only searches does not spend its start-up importing chex."""
    token = _is_enabled.set(False)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def are_assertions_enabled() -> bool:
    return _is_enabled.get()


def assert_arrays(dtype: DTypeLike | None, shape: Shape, **arrays: ArrayLike) -> None:
    """Raises an AssertionError that names the first of `arrays` without this `shape` and `dtype`.

    The `dtype` int or float matches every precision, and None matches every dtype.
    """
    if are_assertions_enabled():
        for name, array in arrays.items():
            chex.assert_shape(array, shape, custom_message=f"`{name}`")
            if dtype is not None:
                chex.assert_type(array, dtype, custom_message=f"`{name}`")
