"""Multi-head scaled dot-product attention (Vaswani et al. 2017), on the fastest back end that fits."""

from functools import partial
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from . import fused_attention

Backend = Literal["xla", "cudnn", "splash"]


class KeyValueCache(NamedTuple):
    """The keys and values of the positions decoded so far. Each row has its own length."""

    # Stored as the two products read them, or XLA would transpose the whole cache at every token.
    keys: Float[Array, "batch heads depth capacity"]
    values: Float[Array, "batch heads depth capacity"]
    length: Int[Array, " batch"]

    @classmethod
    def empty(cls, batch: int, capacity: int, heads: int, depth: int) -> Self:
        zeros = jnp.zeros((batch, heads, depth, capacity))
        return cls(zeros, zeros, jnp.zeros(batch, jnp.int32))

    @property
    def key(self) -> Float[Array, "batch capacity heads depth"]:
        return jnp.moveaxis(self.keys, -1, 1)

    @property
    def value(self) -> Float[Array, "batch capacity heads depth"]:
        return jnp.moveaxis(self.values, -1, 1)

    def append(self, key: Float[Array, "batch new heads depth"], value: Float[Array, "batch new heads depth"]) -> Self:
        def write(stored: Array, new: Array) -> Array:
            new = jnp.moveaxis(new, 1, -1).astype(stored.dtype)
            # With a place for each head, XLA writes in place even for one row. With one place, it copies the cache.
            places = jnp.broadcast_to(self.length[:, None], stored.shape[:2])
            return jax.vmap(jax.vmap(partial(jax.lax.dynamic_update_slice_in_dim, axis=-1)))(stored, new, places)

        return type(self)(write(self.keys, key), write(self.values, value), self.length + key.shape[1])


@partial(jax.jit, static_argnames=("causal", "return_weights", "backend"))
def attention(
    query: Float[Array, "batch queries heads depth"],
    key: Float[Array, "batch keys heads depth"],
    value: Float[Array, "batch keys heads depth"],
    *,
    causal: bool = False,
    key_mask: Bool[Array, "batch keys"] | None = None,
    segments: tuple[Int[Array, "batch queries"], Int[Array, "batch keys"]] | None = None,
    query_start: Int[Array, " batch"] | None = None,
    return_weights: bool = False,
    backend: Backend | None = None,
) -> Any:
    """`softmax(query @ key.T / sqrt(depth)) @ value` for each head. A query that may see no key gives zeros.

    Args:
        causal: A query sees only the keys up to its own position.
        key_mask: False at padding.
        segments: For packed rows, the example that each query and each key belongs to, with 0 at padding.
        query_start: The position of each row's first query among the keys: a cache's length before `append`.
        return_weights: Return `(output, weights)`, with weights of shape (batch, heads, queries, keys).
        backend: Insist on one. By default it follows from the device, the shapes and the type.
    """
    masked = key_mask is not None or segments is not None
    query_ids, key_ids = segments or (jnp.ones(query.shape[:2], jnp.int32), jnp.ones(key.shape[:2], jnp.int32))
    if key_mask is not None:
        key_ids = jnp.where(key_mask, key_ids, 0)
    allowed = (query_ids[:, :, None] == key_ids[:, None, :]) & (key_ids[:, None, :] != 0)
    if causal:
        positions = jnp.arange(query.shape[1]) + (0 if query_start is None else query_start[:, None])
        allowed &= positions[..., None] >= jnp.arange(key.shape[1])

    needs_xla = return_weights or query_start is not None
    if needs_xla and backend not in (None, "xla"):
        raise ValueError(f"the {backend} back end has no weights and no query_start; use xla")
    backend = "xla" if needs_xla else backend or fused_attention.choose(query, key, value, causal, masked)
    if backend == "xla":
        output, weights = _plain_attention(query, key, value, allowed)
        return (output, weights) if return_weights else output

    sees_a_key = allowed.any(-1, keepdims=True)
    if backend == "cudnn":
        # An empty row would make NaN inside the kernel: open it here, and zero it below.
        output = fused_attention.cudnn(query, key, value, causal, allowed | ~sees_a_key if masked else None)
    else:
        output = fused_attention.splash(query, key, value, causal, query_ids, key_ids)
    return jnp.where(sees_a_key[..., None], output, 0)


def _plain_attention(query: Array, key: Array, value: Array, allowed: Array) -> tuple[Array, Array]:
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key, preferred_element_type=jnp.float32) * query.shape[-1] ** -0.5
    weights = masked_softmax(scores, allowed[:, None])
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(value.dtype), value), weights


@jax.custom_jvp
def masked_softmax(scores: Array, allowed: Array) -> Array:
    """The softmax over the allowed entries of the last axis, or zeros if there are none."""
    scores = jnp.where(allowed, scores, jnp.finfo(scores.dtype).min)
    odds = jnp.where(allowed, jnp.exp(scores - scores.max(-1, keepdims=True)), 0)
    # The largest odds are 1, so only an empty row sums to less.
    return odds * (1 / jnp.maximum(odds.sum(-1, keepdims=True), 1))


@masked_softmax.defjvp
def _masked_softmax_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    weights = masked_softmax(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))
