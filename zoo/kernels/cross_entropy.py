"""The output layer and its softmax loss as one kernel, so that the logits are visited as few times as possible."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from .matmul import product, sum_of_outer_products


@partial(jax.jit, static_argnames=("smoothing", "dtype"))
def cross_entropy(
    features: Float[Array, "*batch dim"],
    table: Float[Array, "vocab dim"],
    labels: Int[Array, "*batch"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
    bias: Float[Array, " vocab"] | None = None,
) -> Float[Array, "*batch"]:
    """The cross-entropy of `softmax(features @ table.T + bias)` with `labels`, smoothed toward the uniform."""
    # A logit is linear in its row of the table, so the target's term needs no logits at all.
    target = (1 - smoothing) * table[labels] + smoothing * table.mean(0)
    shift = 0 if bias is None else (1 - smoothing) * bias[labels] + smoothing * bias.mean()
    return log_normalizer(features, table, bias, dtype) - (features * target).sum(-1) - shift


def log_normalizer(
    features: Float[Array, "*batch dim"], table: Float[Array, "vocab dim"], bias: Array | None, dtype: DTypeLike
) -> Float[Array, "*batch"]:
    """`logsumexp(features @ table.T + bias)`."""
    return _log_normalizer(features.reshape(-1, features.shape[-1]), table, bias, dtype).reshape(features.shape[:-1])


def _logits(features: Array, table: Array, bias: Array | None, dtype: DTypeLike) -> Array:
    logits = product("rd,vd->rv", features, table, dtype)
    return logits if bias is None else logits + bias


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _log_normalizer(features: Array, table: Array, bias: Array | None, dtype: DTypeLike) -> Array:
    return jax.nn.logsumexp(_logits(features, table, bias, dtype), axis=-1)


def _forward(features: Array, table: Array, bias: Array | None, dtype: DTypeLike) -> tuple[Array, tuple[Any, ...]]:
    logits = _logits(features, table, bias, dtype)
    largest = logits.max(-1, keepdims=True)
    odds = jnp.exp(logits - largest).astype(dtype)
    # With a column of ones, the product that the gradient needs also sums the odds.
    sums = product("rv,vd->rd", odds, jnp.pad(table, ((0, 0), (0, 1)), constant_values=1), dtype)
    total = sums[:, -1:]
    return (largest + jnp.log(total))[:, 0], (features, bias, odds, total, sums[:, :-1])


def _backward(dtype: DTypeLike, saved: tuple[Any, ...], cotangent: Array) -> tuple[Array, Array, Array | None]:
    features, bias, odds, total, weighted_rows = saved
    scale = cotangent[:, None] / total
    if bias is None:
        return scale * weighted_rows, sum_of_outer_products(scale * features, odds, dtype).T, None
    both = sum_of_outer_products(jnp.concatenate([scale * features, scale], 1), odds, dtype)
    return scale * weighted_rows, both[:-1].T, both[-1]


_log_normalizer.defvjp(_forward, _backward)
