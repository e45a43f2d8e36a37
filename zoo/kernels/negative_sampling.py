"""Negative sampling (Mikolov et al. 2013): tell a word's true contexts from words drawn at random.

`negative_sampling_loss` is the paper's formula. The rest trains on it quickly. In a block, several centre words share
their context rows and one draw of negatives, so the scores and both gradients are three small matrix products.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .matmul import matmul, product

# The share of the vectors' squared length that is taken to point one way, and so to add up in a row's curvature.
_ALIGNMENT = 0.1


class RowGradients(NamedTuple):
    """A loss's gradients for rows gathered from a table."""

    gradient: Float[Array, "*rows dim"]
    curvature: Float[Array, "*rows"]
    """How fast that gradient shrinks as the row follows it; see `row_gradients`."""


@jax.jit
def negative_sampling_loss(
    centres: Float[Array, "*pairs dim"],
    contexts: Float[Array, "*pairs dim"],
    negatives: Float[Array, "*pairs negatives dim"],
) -> Float[Array, ""]:
    """The mean over pairs of `-log sigmoid(centre @ context) - sum(log sigmoid(-centre @ negative))`."""
    true = jax.nn.log_sigmoid((centres * contexts).sum(-1))
    noise = jax.nn.log_sigmoid(-(centres[..., None, :] * negatives).sum(-1)).sum(-1)
    return -(true + noise).mean()


@jax.jit
def negative_sampling_blocks(
    centres: Float[Array, "blocks centres dim"],
    outputs: Float[Array, "blocks outputs dim"],
    weights: Float[Array, "blocks centres outputs"],
    labels: Float[Array, " outputs"],
) -> tuple[Float[Array, ""], RowGradients, RowGradients]:
    """The summed loss of every centre with every output row of its block, and its gradients for the two.

    An output row is a context (label 1) or a negative (label 0). `weights` says how many times each pair counts.
    """
    scores = product("bld,bcd->blc", centres, outputs)
    loss = (weights * jax.nn.softplus((1 - 2 * labels) * scores)).sum()
    errors = weights * (jax.nn.sigmoid(scores) - labels)
    # Folded into the product, this transpose would cost a CPU its fast kernel.
    errors_by_output = jax.lax.optimization_barrier(errors.swapaxes(1, 2))
    return loss, row_gradients(errors, outputs), row_gradients(errors_by_output, centres)


@jax.jit
def negative_sampling_targets(
    hidden: Float[Array, "blocks centres dim"],
    table: Float[Array, "vocab dim"],
    targets: Int[Array, "blocks targets"],
    noise: Int[Array, "groups shared"],
    real: Bool[Array, "blocks targets"],
    negatives: int,
) -> tuple[Float[Array, ""], RowGradients, tuple[Array, RowGradients]]:
    """The mean loss where each target is predicted once, its gradients, and the rows of `table` to update.

    Each hidden vector predicts an equal run of its block's targets, often just one. With one pair for each target and
    not six, a draw of noise can serve a group of several blocks.
    """
    (groups, shared), dim, run = noise.shape, hidden.shape[-1], targets.shape[1] // hidden.shape[1]
    rows = jnp.concatenate([targets.ravel(), noise.ravel()])
    true_rows, noise_rows = (table.at[ids].get(mode="promise_in_bounds") for ids in (targets.reshape(-1, run), noise))
    weights = real.astype(jnp.float32).reshape(-1, 1, run)
    pairs = weights.sum(-1).reshape(groups, -1, 1)
    true_loss, toward, for_true = negative_sampling_blocks(hidden.reshape(-1, 1, dim), true_rows, weights, jnp.ones(1))
    noise_loss, away, for_noise = negative_sampling_blocks(
        hidden.reshape(groups, -1, dim), noise_rows, pairs * (negatives / shared), jnp.zeros(1)
    )
    # A true pair's error is at most 1. Only the noise is used to estimate lengths, since it is the same in any batch.
    curvature = (away.curvature + pairs[..., 0] * _curvature_scale(noise_rows)).reshape(hidden.shape[:2])
    for_hidden = RowGradients(toward.gradient.reshape(hidden.shape) + away.gradient.reshape(hidden.shape), curvature)
    for_rows = jax.tree.map(
        lambda *parts: jnp.concatenate([jax.lax.collapse(part, 0, 2) for part in parts]), for_true, for_noise
    )
    return (true_loss + noise_loss) / jnp.maximum(weights.sum(), 1), for_hidden, (rows, for_rows)


@jax.jit
def softmax_blocks(
    centres: Float[Array, "blocks centres dim"],
    table: Float[Array, "vocab dim"],
    contexts: Int[Array, "blocks contexts"],
    weights: Float[Array, "blocks centres contexts"],
) -> tuple[Float[Array, ""], RowGradients, RowGradients]:
    """The exact loss that negative sampling approximates. The gradients of the whole `table` come as one block."""
    targets = matmul(weights, jax.nn.one_hot(contexts, len(table)))
    log_probabilities = jax.nn.log_softmax(matmul(centres, table.T))
    errors = weights.sum(-1, keepdims=True) * jnp.exp(log_probabilities) - targets
    for_table = row_gradients(errors.reshape(1, -1, len(table)).swapaxes(1, 2), centres.reshape(1, -1, table.shape[1]))
    return -(targets * log_probabilities).sum(), row_gradients(errors, table[None]), for_table


def row_gradients(
    errors: Float[Array, "blocks rows others"], others: Float[Array, "blocks others dim"]
) -> RowGradients:
    """From the loss's derivatives in the dot products of some rows with `others`.

    A score's true curvature, p (1 - p), vanishes when it is badly wrong, just where its gradient is largest. The size
    of the error bounds it from above, and does not.
    """
    return RowGradients(matmul(errors, others), abs(errors).sum(-1) * _curvature_scale(others))


def _curvature_scale(others: Float[Array, "*rows dim"]) -> Float[Array, ""]:
    """How much a row's scores change as it moves toward `others`, estimated from a few of them."""
    return _ALIGNMENT * jnp.square(others.reshape(-1, others.shape[-1])[:64]).sum(-1).mean()


@jax.jit
def descend(
    table: Float[Array, "vocab dim"], rows: Int[Array, "*rows"], gradients: RowGradients, rate: Float[Array, ""]
) -> Float[Array, "vocab dim"]:
    """One sparse step of gradient descent. `rows` may repeat, and must be in range.

    Applied in turn, each update of a row would leave less for the next to do; summed, they overshoot, and a frequent
    word diverges. On a quadratic, small updates in turn move a row by (1 - exp(-x)) / x of their sum, where x is the
    rate times the total curvature. So each row's sum is scaled by that.
    """
    in_bounds = "promise_in_bounds"
    # Rows of a very large table share counters, so that clearing them never outweighs the step.
    counters = min(len(table), max(2**17, 8 * rows.size))
    counter = rows if counters == len(table) else rows % counters
    curvature = jnp.zeros(counters).at[counter].add(gradients.curvature, mode=in_bounds)
    x = rate * curvature.at[counter].get(mode=in_bounds) + 1e-6
    return table.at[rows].add((rate * jnp.expm1(-x) / x)[..., None] * gradients.gradient, mode=in_bounds)
