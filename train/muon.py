"""Muon (Jordan et al. 2024): momentum whose singular values are all pushed toward 1.

`optax.contrib.muon` does the same in float32, one matrix at a time. Here matrices of one shape share each product, in
the run's precision, which matters when the optimizer is a large part of a small model's step.
"""

from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..zoo.kernels.matmul import product

_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5


def scale_by_muon(momentum: float, dtype: DTypeLike) -> optax.GradientTransformation:
    """For matrices only. Updates have a root mean square near 0.2, as Adam's do, so one learning rate serves both."""

    def orthogonalize_all(updates: Any, _params: Any) -> Any:
        matrices, structure = jax.tree.flatten(updates)
        by_shape = defaultdict(list)
        for index, matrix in enumerate(matrices):
            by_shape[tuple(sorted(matrix.shape))].append(index)
        for shape, indices in by_shape.items():
            wide = jnp.stack([matrices[i] if matrices[i].shape == shape else matrices[i].T for i in indices])
            for i, matrix in zip(indices, 0.2 * shape[1] ** 0.5 * orthogonalize(wide, dtype), strict=True):
                matrices[i] = matrix if matrices[i].shape == shape else matrix.T
        return jax.tree.unflatten(structure, matrices)

    return optax.chain(optax.trace(momentum, nesterov=True), optax.stateless(orthogonalize_all))


def orthogonalize(matrices: Float[Array, "stack short long"], dtype: DTypeLike) -> Float[Array, "stack short long"]:
    """Newton-Schulz iteration toward `U @ V.T`, where `U @ S @ V.T` is each matrix's singular value decomposition."""
    a, b, c = _QUINTIC
    identity = jnp.eye(matrices.shape[1])

    def iterate(_: int, x: Array) -> Array:
        gram = product("sik,sjk->sij", x, x, dtype)
        polynomial = a * identity + b * gram + c * product("sik,sjk->sij", gram, gram, dtype)
        return product("sij,sjk->sik", polynomial, x, dtype).astype(dtype)

    unit = matrices / (jnp.linalg.norm(matrices, axis=(1, 2), keepdims=True) + 1e-12)
    return jax.lax.fori_loop(0, _ITERATIONS, iterate, unit.astype(dtype)).astype(jnp.float32)
