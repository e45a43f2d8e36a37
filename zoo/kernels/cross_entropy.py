"""The output layer and its softmax loss as one kernel, so that the logits are visited as few times as possible."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PyTree

from .devices import activation_type, mesh_of, row_parts, split_rows
from .matmul import product, sum_of_outer_products

MOST_LOGITS = 2**29
"""The most logits that one device holds at once."""
_TILE = 128  # An accelerator multiplies several times slower if a side is no multiple of its tiles.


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
    return log_normalizer(features, table, bias, dtype) - _target_logit(features, table, labels, smoothing, bias)


@partial(jax.jit, static_argnames=("smoothing", "dtype", "most_logits"))
def summed_cross_entropy(
    features: Float[Array, "*batch dim"],
    table: Float[Array, "vocab dim"],
    labels: Int[Array, "*batch"],
    weights: Float[Array, "*batch"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
    bias: Float[Array, " vocab"] | None = None,
    most_logits: int = MOST_LOGITS,
) -> Float[Array, ""]:
    """`(weights * cross_entropy(...)).sum()`, one microbatch at a time. No logit is computed twice."""
    rows, weights = features.reshape(-1, features.shape[-1]), weights.astype(jnp.float32)
    parts = row_parts(mesh_of(features))
    # A power of two usually divides a device's rows.
    microbatches = 1 << ((len(rows) * len(table) - 1) // (parts * most_logits)).bit_length()
    if microbatches == 1:
        return (weights * cross_entropy(features, table, labels, smoothing, dtype, bias)).sum()
    by_microbatch = (split_rows(array, microbatches, parts) for array in (rows, weights.ravel()))
    *output, offset = _prepared(features, table, bias)
    target = _target_logit(features, table, labels, smoothing, bias)
    return _summed_normalizers(dtype, *by_microbatch, *output) + (weights * (offset - target)).sum()


def log_normalizer(
    features: Float[Array, "*batch dim"], table: Float[Array, "vocab dim"], bias: Array | None, dtype: DTypeLike
) -> Float[Array, "*batch"]:
    """`logsumexp(features @ table.T + bias)`."""
    table, bias, offset = _prepared(features, table, bias)
    return (
        _logsumexp(features.reshape(-1, features.shape[-1]), table, bias, dtype).reshape(features.shape[:-1]) + offset
    )


def _target_logit(features: Array, table: Array, labels: Array, smoothing: float, bias: Array | None) -> Array:
    """A logit is linear in its row of the table, so this needs no logits at all."""

    def smoothed(rows: Array) -> Array:
        return (1 - smoothing) * rows[labels] + smoothing * rows.mean(0) if smoothing else rows[labels]

    return (features * smoothed(table)).sum(-1) + (0 if bias is None else smoothed(bias))


def _prepared(features: Array, table: Array, bias: Array | None) -> tuple[Array, Array | None, Array | int]:
    """On an accelerator, centre the table and pad it to whole tiles. Also returns how much the logits were lowered."""
    table = table.astype(jnp.float32)  # A frozen one may be narrow.
    if jax.default_backend() == "cpu":
        return table, bias, 0
    # A trained model's logits can share an offset of 100, beside which bfloat16 would round their differences away.
    centre, padding = jax.lax.stop_gradient(table.mean(0)), -len(table) % _TILE
    bias = jnp.pad(jnp.zeros(len(table)) if bias is None else bias, (0, padding), constant_values=-jnp.inf)
    return jnp.pad(table - centre, ((0, padding), (0, 0))), bias, (features * centre).sum(-1)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _summed_normalizers(dtype: DTypeLike, rows: Array, weights: Array, table: Array, bias: Array | None) -> Array:
    return (weights * jax.lax.map(lambda part: _logsumexp(part, table, bias, dtype), rows)).sum()


def _summed_forward(dtype: DTypeLike, rows: Array, weights: Array, table: Array, bias: Array | None) -> PyTree:
    """A sum's cotangent is one number, so each microbatch's gradients can be taken while its logits are at hand."""
    narrow = table.astype(dtype)

    def add(totals: PyTree, microbatch: tuple[Array, Array]) -> PyTree:
        normalizers, saved = _forward(microbatch[0], narrow, bias, dtype)
        for_rows, *others = _backward(dtype, saved, microbatch[1])
        return jax.tree.map(jnp.add, totals, others), (for_rows, normalizers)

    zeros = jax.tree.map(jnp.zeros_like, [table, bias])
    for_output, (for_rows, normalizers) = jax.lax.scan(add, zeros, (rows, weights))
    return (weights * normalizers).sum(), (for_rows, normalizers, *for_output)


_summed_normalizers.defvjp(
    _summed_forward, lambda _, gradients, scale: jax.tree.map(lambda x: (scale * x).astype(x.dtype), gradients)
)


def _logits(rows: Array, table: Array, bias: Array | None, dtype: DTypeLike) -> Array:
    logits = product("rd,vd->rv", rows, table, dtype, activation_type(dtype)).astype(jnp.float32)
    return logits if bias is None else logits + bias


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _logsumexp(rows: Array, table: Array, bias: Array | None, dtype: DTypeLike) -> Array:
    return jax.nn.logsumexp(_logits(rows, table, bias, dtype), axis=-1)


def _forward(rows: Array, table: Array, bias: Array | None, dtype: DTypeLike) -> tuple[Array, PyTree]:
    logits = _logits(rows, table, bias, dtype)
    largest = logits.max(-1, keepdims=True)
    odds = jnp.exp(logits - largest).astype(dtype)
    if jax.default_backend() == "cpu":
        # With a column of ones, the product that the gradient needs also sums the odds.
        sums = product("rv,vd->rd", odds, jnp.pad(table, ((0, 0), (0, 1)), constant_values=1), dtype)
        weighted_rows, total = sums[:, :-1], sums[:, -1:]
    else:
        weighted_rows, total = product("rv,vd->rd", odds, table, dtype), odds.sum(-1, jnp.float32, keepdims=True)
    return (largest + jnp.log(total))[:, 0], (rows, bias, odds, total, weighted_rows)


def _backward(dtype: DTypeLike, saved: PyTree, cotangent: Array) -> tuple[Array, Array, Array | None]:
    rows, bias, odds, total, weighted_rows = saved
    scale = cotangent[:, None] / total
    for_rows = (scale * weighted_rows).astype(rows.dtype)
    if jax.default_backend() != "cpu":
        return for_rows, sum_of_outer_products(odds, scale * rows, dtype), (scale * odds).sum(0)
    if bias is None:
        return for_rows, sum_of_outer_products(scale * rows, odds, dtype).T, None
    both = sum_of_outer_products(jnp.concatenate([scale * rows, scale], 1), odds, dtype)
    return for_rows, both[:-1].T, both[-1]


_logsumexp.defvjp(_forward, _backward)
