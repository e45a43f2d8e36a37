"""A softmax loss that looks at few rows of a large output table (Bengio and Senécal 2008; Jean et al. 2015)."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .cross_entropy import log_normalizer


def draw_candidates(key: PRNGKeyArray, cumulative: Float[ArrayLike, " vocab"], count: int) -> Int[Array, " count"]:
    """One draw from each of `count` equal slices of a distribution, which varies less than independent draws."""
    points = (jnp.arange(count) + jax.random.uniform(key, (count,))) / count
    return jnp.searchsorted(jnp.asarray(cumulative)[:-1], points)


@partial(jax.jit, static_argnames=("smoothing", "dtype"))
def sampled_cross_entropy(
    features: Float[Array, "*batch dim"],
    table: Float[Array, "vocab dim"],
    labels: Int[Array, "*batch"],
    candidates: Int[Array, " count"],
    proposal: Float[Array, " vocab"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
) -> Float[Array, "*batch"]:
    """Estimates `cross_entropy` by importance sampling, from `candidates` that were drawn from `proposal`.

    The label counts as one more draw, so the best model is the true distribution however few the candidates are.
    """
    weights = 1 / ((len(candidates) + 1) * proposal)
    normalizer, label, target = _terms(features, table, labels, candidates, weights[candidates], smoothing, dtype)
    return jnp.logaddexp(normalizer, label + jnp.log(weights[labels])) - target


@partial(jax.jit, static_argnames=("smoothing", "dtype"))
def partial_cross_entropy(
    features: Float[Array, "*batch dim"],
    table: Float[Array, "vocab dim"],
    labels: Int[Array, "*batch"],
    vocabulary: Int[Array, " count"],
    weights: Float[Array, " count"],
    smoothing: float = 0.0,
    dtype: DTypeLike = jnp.float32,
) -> Float[Array, "*batch"]:
    """A full softmax over `vocabulary`, which holds the labels. Each token counts `weights` times in the sum."""
    normalizer, _, target = _terms(features, table, labels, vocabulary, weights, smoothing, dtype)
    return normalizer - target


def _terms(
    features: Array, table: Array, labels: Array, chosen: Array, weights: Array, smoothing: float, dtype: DTypeLike
) -> tuple[Array, Array, Array]:
    """The log of the weighted sum of odds, the label's logit, and that logit smoothed toward the chosen tokens'."""
    rows, used = table[chosen], weights > 0
    label = (features * table[labels]).sum(-1)
    mean = (features * rows.mean(0, where=used[:, None])).sum(-1) if smoothing else 0
    return log_normalizer(features, rows, jnp.log(weights), dtype), label, (1 - smoothing) * label + smoothing * mean
