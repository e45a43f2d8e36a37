"""Matrix products in mixed precision: narrow operands, float32 sums and results, backward pass included."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from .int8 import Int8Matrix


def product(subscripts: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    """An einsum of two operands rounded to `dtype`, summed in float32."""
    return jnp.einsum(subscripts, left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def sum_of_outer_products(
    left: Float[Array, "rows m"], right: Float[Array, "rows n"], dtype: DTypeLike
) -> Float[Array, "m n"]:
    """`left.T @ right`, the form that every weight gradient takes."""
    if jax.default_backend() != "cpu":
        return product("rm,rn->mn", left, right, dtype)
    # XLA folds a transpose into the product, and a CPU runs the folded form in float32. A spare row prevents the fold.
    return product("mr,rn->mn", jnp.pad(left.astype(dtype).T, ((0, 1), (0, 0))), right, dtype)[:-1]


def matmul(
    inputs: Float[Array, "*batch m"], weights: Float[Array, "m n"] | Int8Matrix, dtype: DTypeLike = jnp.float32
) -> Float[Array, "*batch n"]:
    """`inputs @ weights`, with the operands of the forward and both backward products rounded to `dtype`."""
    if isinstance(weights, Int8Matrix):
        return weights.times(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)
    if jnp.dtype(dtype) == jnp.float32:
        return inputs @ weights
    rows = inputs.reshape(-1, inputs.shape[-1]).astype(jnp.float32)
    # A CPU multiplies a single narrow row ten times slower than four.
    padded = jnp.pad(rows, ((0, max(0, 4 - len(rows))), (0, 0)))
    return _narrow_matmul(padded, weights.astype(jnp.float32), dtype)[: len(rows)].reshape(*inputs.shape[:-1], -1)


# Left to autodiff, the backward products would take the float32 cotangent and run at float32 speed.
@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _narrow_matmul(inputs: Array, weights: Array, dtype: DTypeLike) -> Array:
    return product("rm,mn->rn", inputs, weights, dtype)


def _forward(inputs: Array, weights: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    operands = inputs.astype(dtype), weights.astype(dtype)
    return product("rm,mn->rn", *operands, dtype), operands


def _backward(dtype: DTypeLike, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    inputs, weights = operands
    return product("rn,mn->rm", cotangent, weights, dtype), sum_of_outer_products(inputs, cotangent, dtype)


_narrow_matmul.defvjp(_forward, _backward)
