"""A loop over time whose weight gradients are each one large product.

Differentiating `lax.scan` adds an outer product to every matrix's gradient at every step, which is bound by memory.
Here the backward loop only records each product's cotangent, and the sum over time is taken afterwards.
"""

from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from .matmul import product, sum_of_outer_products

Multiply = Callable[[str, Array], Array]
"""`(name, rows) -> rows @ matrices[name]`. A step calls it once for each name."""
Step = Callable[[Multiply, PyTree, PyTree, PyTree], tuple[PyTree, PyTree]]
"""`(multiply, constants, state, input) -> (state, output)`. It must not close over a traced array."""
Probes = Mapping[str, Array | None]


def recur(
    step: Step,
    matrices: dict[str, Array],
    constants: PyTree,
    state: PyTree,
    inputs: PyTree,
    dtype: DTypeLike = jnp.float32,
    reverse: bool = False,
) -> tuple[PyTree, PyTree]:
    """`lax.scan` over the first axis of `inputs`, giving the last state and all outputs.

    A matrix has the shape (m, n), or (batch, m, n) if each row has its own, as the values of attention do.
    """
    return _recur(step, dtype, reverse, matrices, constants, state, inputs)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _recur(step: Step, dtype: DTypeLike, reverse: bool, matrices: dict[str, Array], *arguments: PyTree) -> PyTree:
    return _scan(step, dtype, reverse, matrices, dict.fromkeys(matrices), *arguments)[0]


def _scan(
    step: Step,
    dtype: DTypeLike,
    reverse: bool,
    matrices: dict[str, Array],
    probes: Probes,
    constants: PyTree,
    state: PyTree,
    inputs: PyTree,
) -> tuple[PyTree, dict[str, Array]]:
    """Also returns each matrix's inputs. A probe is a dummy array, whose gradient is that of the matrix's product."""
    narrow = {name: _with_transpose(matrix, dtype) for name, matrix in matrices.items()}

    def body(state: PyTree, now: tuple[PyTree, Probes]) -> tuple[PyTree, PyTree]:
        operands = {}

        def multiply(name: str, rows: Array) -> Array:
            operands[name] = rows
            return _probed_product(rows, narrow[name], now[1][name])

        state, output = step(multiply, constants, state, now[0])
        return state, (output, operands)

    state, (outputs, operands) = jax.lax.scan(body, state, (inputs, probes), reverse=reverse)
    return (state, outputs), operands


def _forward(step: Step, dtype: DTypeLike, reverse: bool, matrices: dict[str, Array], *arguments: PyTree) -> PyTree:
    steps, batch = jax.tree.leaves(arguments[-1])[0].shape[:2]
    probes = {name: jnp.zeros((steps, batch, matrix.shape[-1])) for name, matrix in matrices.items()}
    scan = partial(_scan, step, dtype, reverse, matrices)
    results, pull_back, operands = jax.vjp(scan, probes, *arguments, has_aux=True)
    return results, (pull_back, operands, matrices)


def _backward(step: Step, dtype: DTypeLike, reverse: bool, saved: PyTree, cotangent: PyTree) -> PyTree:
    pull_back, operands, matrices = saved
    cotangents, *others = pull_back(cotangent)

    def gradient(matrix: Array, rows: Array, cotangents: Array) -> Array:
        if matrix.ndim == 3:
            return product("tbm,tbn->bmn", rows, cotangents)
        # The batch axis goes first when it may be sharded, so that merging the two axes moves nothing between devices.
        left, right = (
            jax.lax.collapse(x if jax.device_count() == 1 else x.swapaxes(0, 1), 0, 2) for x in (rows, cotangents)
        )
        return sum_of_outer_products(left, right, dtype)

    return jax.tree.map(gradient, matrices, operands, cotangents), *others


_recur.defvjp(_forward, _backward)


def _with_transpose(matrix: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """Made once for all steps. A per-row matrix is used too few times to be worth rounding."""
    matrix = matrix.astype(dtype) if matrix.ndim == 2 else matrix
    return matrix, matrix.mT


def _times(rows: Array, matrix: Array) -> Array:
    return product("bm,mn->bn" if matrix.ndim == 2 else "bm,bmn->bn", rows, matrix, matrix.dtype)


@jax.custom_vjp
def _probed_product(rows: Array, matrix: tuple[Array, Array], probe: Array | None) -> Array:
    return _times(rows, matrix[0])


_probed_product.defvjp(
    lambda rows, matrix, probe: (_times(rows, matrix[0]), matrix[1]),
    lambda transposed, cotangent: (_times(cotangent, transposed), None, cotangent),
)
