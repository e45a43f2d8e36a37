"""Ways to score a query against keys, for attention with one head. `masked_softmax` turns scores into weights."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .matmul import matmul, product

Queries = Float[Array, "batch queries dim"]
Keys = Float[Array, "batch keys dim"]
Scores = Float[Array, "batch queries keys"]


@jax.jit
def dot(query: Queries, key: Keys) -> Scores:
    """`q . k` (Luong et al. 2015)."""
    return product("bqd,bkd->bqk", query, key)


@jax.jit
def cosine(query: Queries, key: Keys, sharpness: Float[Array, ""] | float = 1.0) -> Scores:
    """`sharpness * cos(q, k)` (Graves et al. 2014). A zero vector scores 0."""
    return sharpness * dot(*(x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-6) for x in (query, key)))


@jax.jit
def bilinear(query: Queries, key: Float[Array, "batch keys depth"], matrix: Float[Array, "dim depth"]) -> Scores:
    """`q W k` (Luong et al. 2015)."""
    return dot(matmul(query, matrix), key)


@jax.jit
def additive(
    query: Queries,
    key: Float[Array, "batch keys depth"],
    matrix: Float[Array, "dim depth"],
    vector: Float[Array, " depth"],
) -> Scores:
    """`v . tanh(q W + k)` (Bahdanau et al. 2014). Keys come projected, since that is done once for all queries."""
    return _additive(matmul(query, matrix), key, vector)


# Computing the hidden layer again is cheaper than storing one for every pair of a query and a key.
@jax.checkpoint
def _additive(query: Queries, key: Keys, vector: Array) -> Scores:
    return (jnp.tanh(query[:, :, None] + key[:, None]) * vector).sum(-1)
