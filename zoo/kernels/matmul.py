"""Matrix products in mixed precision: 16-bit operands and float32 sums, backward pass included."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from .gathering import Sharded
from .int8 import Int8Matrix

_Saved = tuple[Array, Array | Sharded, Array | None]
_FEW_ROWS = 64


class FrozenMatrix(struct.PyTreeNode):
    """A matrix that gets no gradient. With an adapter it acts as `base + down @ up * scale`, which is never formed."""

    base: Float[Array, "m n"] | Int8Matrix | Sharded
    down: Float[Array, "m rank"] | Sharded | None = None
    up: Float[Array, "rank n"] | Sharded | None = None
    scale: float = struct.field(pytree_node=False, default=1.0)


def precision_of(dtype: DTypeLike) -> jax.lax.Precision:
    """Unless told otherwise, a GPU rounds float32 operands to TF32, and a TPU to bfloat16."""
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else jax.lax.Precision.DEFAULT


def product(
    subscripts: str, left: Array, right: Array, dtype: DTypeLike = jnp.float32, result: DTypeLike = jnp.float32
) -> Array:
    """An einsum of two operands rounded to `dtype`, summed in float32, and stored as `result`."""
    operands = left.astype(dtype), right.astype(dtype)
    return jnp.einsum(subscripts, *operands, precision=precision_of(dtype), preferred_element_type=result)


def sum_of_outer_products(
    left: Float[Array, "rows m"], right: Float[Array, "rows n"], dtype: DTypeLike
) -> Float[Array, "m n"]:
    """`left.T @ right`, the form that every weight gradient takes."""
    if jax.default_backend() != "cpu":
        return product("rm,rn->mn", left, right, dtype)
    # XLA folds a transpose into the product, and a CPU runs the folded form in float32. An extra row prevents the fold.
    return product("mr,rn->mn", jnp.pad(left.astype(dtype).T, ((0, 1), (0, 0))), right, dtype)[:-1]


def matmul(
    inputs: Float[Array, "*batch m"],
    weights: Float[Array, "m n"] | Int8Matrix | Sharded | FrozenMatrix,
    dtype: DTypeLike = jnp.float32,
    bias: Float[Array, " n"] | None = None,
) -> Float[Array, "*batch n"]:
    """`inputs @ weights + bias`, with the operands of the forward and both backward products rounded to `dtype`.

    The result is float32, unless the inputs are themselves of that `dtype`.
    """
    rows = inputs.reshape(-1, inputs.shape[-1])
    if isinstance(weights, FrozenMatrix):
        rows = rows if rows.dtype == dtype else rows.astype(jnp.float32)
        outputs = _frozen_matmul(rows, weights.base, dtype)
        if weights.down is not None and weights.up is not None:
            outputs += matmul(matmul(rows, weights.down, dtype) * weights.scale, weights.up, dtype)
        return _plus(outputs, bias).reshape(*inputs.shape[:-1], -1)
    if isinstance(weights, Int8Matrix):
        return _plus(weights.times(rows), bias).reshape(*inputs.shape[:-1], -1)
    if jnp.dtype(dtype) == jnp.float32 and not isinstance(weights, Sharded):
        if len(rows) == 1 and jax.default_backend() == "cpu":
            return _plus(_one_row_times(inputs, weights), bias)
        return _plus(jnp.matmul(inputs, weights, precision=precision_of(dtype)), bias)
    count, rows = len(rows), rows if rows.dtype == dtype else rows.astype(jnp.float32)
    if count < 4:  # A CPU multiplies a single narrow row ten times slower than four.
        rows = jnp.pad(rows, ((0, 4 - count), (0, 0)))
    weights = jax.tree.map(lambda array: array.astype(jnp.float32), weights)
    return _matmul(rows, weights, bias, dtype)[:count].reshape(*inputs.shape[:-1], -1)


def matmul_transposed(
    inputs: Float[Array, "*batch m"], table: Float[Array, "n m"], dtype: DTypeLike = jnp.float32
) -> Float[Array, "*batch n"]:
    """`inputs @ table.T`. For the few rows of a decoding step, a CPU would spend most of its time on the transpose."""
    few = inputs.ndim == 2 and len(inputs) <= _FEW_ROWS
    if not (few and jnp.dtype(dtype) == table.dtype == jnp.float32 and jax.default_backend() == "cpu"):
        return matmul(inputs, table.T, dtype)
    if len(inputs) == 1:
        return jnp.einsum("rm,nm->rn", inputs, table)
    # The barriers keep XLA from turning this back into the slow form.
    columns = jax.lax.optimization_barrier(inputs.T)
    return jax.lax.optimization_barrier(jnp.matmul(table, columns, precision=precision_of(dtype))).T


def _one_row_times(row: Float[Array, "*ones m"], weights: Float[Array, "m n"]) -> Float[Array, "*ones n"]:
    """For a CPU. It never rounds, and when it is told not to, it multiplies a single row ten times slower."""
    if row.ndim < 3 or len(weights) % 2:
        return row @ weights
    # One token of a Transformer. With each matrix read as two halves, BART writes a fifth faster.
    halves = jax.lax.optimization_barrier(row.reshape(2, -1)), weights.reshape(2, -1, weights.shape[1])
    return jax.lax.optimization_barrier(jnp.einsum("hm,hmn->hn", *halves)).sum(0).reshape(*row.shape[:-1], -1)


def _plus(outputs: Array, bias: Array | None) -> Array:
    return outputs if bias is None else outputs + bias.astype(outputs.dtype)


def _times(subscripts: str, rows: Array, weights: Array | Sharded, dtype: DTypeLike) -> Array:
    return product(
        subscripts, rows, weights.gather(dtype) if isinstance(weights, Sharded) else weights, dtype, rows.dtype
    )


# Left to autodiff, the backward products would take a float32 cotangent and run at float32 speed.
@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _matmul(inputs: Array, weights: Array | Sharded, bias: Array | None, dtype: DTypeLike) -> Array:
    return _plus(_times("rm,mn->rn", inputs, weights, dtype), bias)


def _forward(inputs: Array, weights: Array | Sharded, bias: Array | None, dtype: DTypeLike) -> tuple[Array, _Saved]:
    kept = weights if isinstance(weights, Sharded) else weights.astype(dtype)
    return _matmul(inputs, weights, bias, dtype), (inputs.astype(dtype), kept, bias)


def _backward(dtype: DTypeLike, saved: _Saved, cotangent: Array) -> tuple[Array, Array | Sharded, Array | None]:
    inputs, weights, bias = saved
    gradient = sum_of_outer_products(inputs, cotangent, dtype)
    for_weights: Array | Sharded = gradient
    if isinstance(weights, Sharded):
        # Without the barrier, XLA would keep every layer's gathered weights from the forward pass.
        weights, cotangent = jax.lax.optimization_barrier((weights, cotangent))
        for_weights = replace(weights, values=jax.lax.with_sharding_constraint(gradient, weights.stored))
    for_bias = None if bias is None else cotangent.sum(0, jnp.float32).astype(bias.dtype)
    return _times("rn,mn->rm", cotangent, weights, dtype), for_weights, for_bias


_matmul.defvjp(_forward, _backward)


# Autodiff would keep a widened copy of every matrix for the backward pass. This keeps the matrix as it is stored.
@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _frozen_matmul(rows: Array, weights: Array | Int8Matrix | Sharded, dtype: DTypeLike) -> Array:
    if not isinstance(weights, Int8Matrix):
        return _times("rm,mn->rn", rows, weights, dtype)
    weights = _whole(weights)
    outputs = product("rm,nm->rn", rows * weights.input_scale, weights.values, dtype) * weights.output_scale
    return (outputs + (rows * weights.means).sum(1, keepdims=True)).astype(rows.dtype)


def _frozen_backward(dtype: DTypeLike, weights: Array | Int8Matrix | Sharded, cotangent: Array) -> tuple[Array, None]:
    weights, cotangent = jax.lax.optimization_barrier((weights, cotangent))
    if not isinstance(weights, Int8Matrix):
        return _times("rn,mn->rm", cotangent, weights, dtype), None
    weights = _whole(weights)
    for_rows = product("rn,nm->rm", cotangent * weights.output_scale, weights.values, dtype) * weights.input_scale
    return (for_rows + cotangent.sum(1, jnp.float32, keepdims=True) * weights.means).astype(cotangent.dtype), None


def _whole(matrix: Int8Matrix) -> Int8Matrix:
    """Under fsdp its arrays are shards, and are sent as they are stored."""
    if not isinstance(matrix.values, Sharded):
        return matrix
    return jax.tree.map(lambda part: part.gather(part.values.dtype), matrix, is_leaf=lambda x: isinstance(x, Sharded))


_frozen_matmul.defvjp(lambda rows, weights, dtype: (_frozen_matmul(rows, weights, dtype), weights), _frozen_backward)
