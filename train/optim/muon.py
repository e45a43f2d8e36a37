"""Muon (Jordan et al. 2024): momentum whose singular values are all pushed toward 1.

`optax.contrib.muon` does the same in float32, one matrix at a time. Here matrices of one shape share each product, in
the run's precision, which matters when the optimizer is a large part of a small model's step.
"""

from collections import defaultdict

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from ...zoo.kernels.devices import activation_type
from ...zoo.kernels.matmul import product

_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5


def scale_by_muon(momentum: float, dtype: DTypeLike) -> optax.GradientTransformation:
    """For matrices only. Updates have a root mean square near 0.2, as Adam's do, so one learning rate serves both."""

    def orthogonalize_all(updates: PyTree, _params: PyTree) -> PyTree:
        matrices, structure = jax.tree.flatten(updates)
        by_shape = defaultdict(list)
        for index, matrix in enumerate(matrices):
            by_shape[tuple(sorted(matrix.shape))].append(index)
        for shape, indices in by_shape.items():
            wide, tall = ([i for i in indices if (matrices[i].shape == shape) == is_wide] for is_wide in (True, False))
            stack = jnp.concatenate([_stack(matrices, wide, shape), _transpose(_stack(matrices, tall, shape[::-1]))])
            done = 0.2 * shape[1] ** 0.5 * orthogonalize(stack, dtype)
            for index, matrix in zip(wide + tall, [*done[: len(wide)], *_transpose(done[len(wide) :])], strict=True):
                matrices[index] = matrix
        return jax.tree.unflatten(structure, matrices)

    return optax.chain(optax.trace(momentum, nesterov=True), optax.stateless(orthogonalize_all))


def _stack(matrices: list[Array], indices: list[int], shape: tuple[int, ...]) -> Array:
    return jnp.stack([matrices[index] for index in indices]) if indices else jnp.zeros((0, *shape))


def _transpose(stack: Array) -> Array:
    """A separate kernel. If XLA fused it, or only changed layouts, a GPU could not make the updates in place."""

    def fixed(array: Array) -> Array:
        return jax.lax.optimization_barrier(array.ravel()).reshape(array.shape)

    return fixed(fixed(stack).mT)


def orthogonalize(matrices: Float[Array, "stack short long"], dtype: DTypeLike) -> Float[Array, "stack short long"]:
    """Newton-Schulz iteration toward `U @ V.T`, where `U @ S @ V.T` is each matrix's singular value decomposition."""
    a, b, c = _QUINTIC
    identity, stored = jnp.eye(matrices.shape[1]), activation_type(dtype)

    def iterate(_: int, x: Array) -> Array:
        gram = product("sik,sjk->sij", x, x, dtype, stored)
        polynomial = a * identity + b * gram.astype(jnp.float32) + c * product("sik,sjk->sij", gram, gram, dtype)
        return product("sij,sjk->sik", polynomial, x, dtype, stored).astype(dtype)

    unit = matrices / (jnp.linalg.norm(matrices, axis=(1, 2), keepdims=True) + 1e-12)
    # A loop compiles sooner, but on a GPU its counter is two more launches for each trip.
    unroll = jax.default_backend() == "gpu"
    return jax.lax.fori_loop(0, _ITERATIONS, iterate, unit.astype(dtype), unroll=unroll).astype(jnp.float32)
