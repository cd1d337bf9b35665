"""Mixed precision: matrix products of bfloat16 operands, accumulated in float32. All stored arrays stay float32."""

import contextlib

import jax
import jax.numpy as jnp
from jax import Array

_active_precision = jax.make_user_context("float32")


def use_matmul_precision(precision: str) -> contextlib.AbstractContextManager[None]:
    """Returns a context that sets how `matmul` is traced. The precision is part of jit's cache key."""
    return _active_precision(precision)


def matmul(values: Array, matrix: Array) -> Array:
    """Returns `values @ matrix` in the active precision. `values` is a matrix, or one row under `vmap`."""
    if _active_precision.value != "bfloat16":
        return values @ matrix
    return (_matmul_vector if values.ndim == 1 else _matmul_matrix)(values, matrix)


def transpose_operand(matrix: Array) -> Array:
    """Returns `matrix.T` in the form that is fastest as an operand of `matmul`."""
    return _materialise_transpose(matrix) if _active_precision.value == "bfloat16" else matrix.T


def _matmul_bfloat16(left: Array, right: Array) -> Array:
    # On a CPU only this form is fast: not JAX's precision settings, a bfloat16 result or a transposed operand.
    return jnp.matmul(left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def _materialise_transpose(matrix: Array) -> Array:
    """Transposes with a gather, which XLA does not fold into the product that follows."""
    return matrix.T[jnp.arange(matrix.shape[1])]


def _matmul_fwd(left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    return _matmul_bfloat16(left, right), (left, right)


def _matmul_bwd(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    left, right = operands
    left_gradient = _matmul_bfloat16(cotangent, _materialise_transpose(right))
    right_gradient = _matmul_bfloat16(_materialise_transpose(left), cotangent)
    return left_gradient, right_gradient


_matmul_matrix = jax.custom_vjp(_matmul_bfloat16)
_matmul_matrix.defvjp(_matmul_fwd, _matmul_bwd)

# A `vmap` of `_matmul_bwd` would compute the matrix's gradient once for each row.
_matmul_vector = jax.custom_batching.custom_vmap(_matmul_bfloat16)
_matmul_vector.def_vmap(lambda _axis_size, _in_batched, rows, matrix: (_matmul_matrix(rows, matrix), True))
