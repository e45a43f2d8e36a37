"""Multi-head scaled dot-product attention (Vaswani et al. 2017), on the fastest back end that fits."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from . import fused_attention
from .fused_attention import Backend
from .matmul import product


class KeyValueCache(NamedTuple):
    """The keys and values of the positions decoded so far.

    All rows write to the same places, so that a write is one slice. A shorter row has places that are not `filled`.
    """

    # Stored as the two products read them, or XLA would transpose the whole cache at every token.
    keys: Float[Array, "batch heads depth capacity"]
    values: Float[Array, "batch heads depth capacity"]
    filled: Bool[Array, "batch capacity"]
    length: Int[Array, " batch"]
    """The places used so far, the same in every row."""

    @classmethod
    def empty(cls, batch: int, capacity: int, heads: int, depth: int, dtype: DTypeLike = jnp.float32) -> Self:
        zeros = jnp.zeros((batch, heads, depth, capacity), dtype)
        return cls(zeros, zeros, jnp.zeros((batch, capacity), bool), jnp.zeros(batch, jnp.int32))

    @property
    def key(self) -> Float[Array, "batch capacity heads depth"]:
        return jnp.moveaxis(self.keys, -1, 1)

    @property
    def value(self) -> Float[Array, "batch capacity heads depth"]:
        return jnp.moveaxis(self.values, -1, 1)

    def append(self, key: Float[Array, "batch new heads depth"], value: Float[Array, "batch new heads depth"]) -> Self:
        news = jnp.moveaxis(key, 1, -1), jnp.moveaxis(value, 1, -1), jnp.ones(key.shape[:2], bool)
        keys, values, filled = (_write(old, new, self.length) for old, new in zip(self[:3], news, strict=True))
        return type(self)(keys, values, filled, self.length + key.shape[1])

    def truncate(self, lengths: Int[Array, " batch"]) -> Self:
        """Forget what each row holds past its length, such as the padding of a prompt."""
        filled = self.filled & (jnp.arange(self.filled.shape[1]) < lengths[:, None])
        return self._replace(filled=filled, length=jnp.full_like(self.length, lengths.max()))


@jax.custom_batching.custom_vmap
def _write(stored: Array, new: Array, lengths: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(stored, new.astype(stored.dtype), lengths.max(), -1)


@_write.def_vmap
def _write_beams(size: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
    """All beams write to the same places too, where `vmap` would make a scatter."""
    whole = (x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in zip(arrays, batched, strict=True))
    return _write(*whole), True


def attention(
    query: Float[Array, "batch queries heads depth"],
    key: Float[Array, "batch keys heads depth"],
    value: Float[Array, "batch keys heads depth"],
    *,
    causal: bool = False,
    key_lengths: Int[Array, " batch"] | None = None,
    key_mask: Bool[Array, "batch keys"] | None = None,
    segments: tuple[Int[Array, "batch queries"], Int[Array, "batch keys"]] | None = None,
    query_start: Int[Array, " batch"] | None = None,
    return_weights: bool = False,
    zero_masked_rows: bool = True,
    backend: Backend | None = None,
    mask: Bool[Array, "batch 1 queries keys"] | None = None,
    dropout_rate: float = 0.0,
    deterministic: bool = True,
) -> Any:
    """`softmax(query @ key.T / sqrt(depth)) @ value` for each head. A query that may see no key gives zeros.

    Args:
        causal: A query sees only the keys up to its own position.
        key_lengths: Each row's keys before its padding. On a GPU this is faster than a mask.
        key_mask: False at padding.
        segments: For packed rows, the example that each query and each key belongs to, with 0 at padding.
        query_start: The position of each row's first query among the keys: a cache's length before `append`.
        return_weights: Return `(output, weights)`, with weights of shape (batch, heads, queries, keys).
        zero_masked_rows: If False, a query that may see no key gives some finite output. That saves a GPU two passes.
        backend: Insist on one. By default it follows from the device, the shapes and the type.
        mask: What each query may see, as Flax gives it to an `attention_fn`. It may differ by head.
        dropout_rate: Flax's. There is no dropout of weights here, so it is refused unless `deterministic`.
    """
    if dropout_rate and not deterministic:
        raise ValueError("this attention has no dropout of its weights; set dropout_rate to 0")
    if return_weights or query_start is not None or mask is not None:
        if backend not in (None, "xla"):
            raise ValueError(f"the {backend} back end has no weights, no mask and no query_start; use xla")
        backend = "xla"
    backend = backend or fused_attention.choose(query, key, value, causal, key_mask is not None or segments is not None)
    masks = key_lengths, key_mask, segments, query_start, mask
    output, weights = _attend(backend, causal, zero_masked_rows, query, key, value, *masks)
    return (output, weights) if return_weights else output


@partial(jax.jit, static_argnums=(0, 1, 2))
def _attend(backend: Backend, causal: bool, zero: bool, query: Array, key: Array, value: Array, *masks: Any) -> Any:
    lengths, key_mask, segments, query_start, mask = masks
    query_ids, key_ids = segments or (jnp.ones(query.shape[:2], jnp.int32), jnp.ones(key.shape[:2], jnp.int32))
    if key_mask is not None:
        key_ids = jnp.where(key_mask, key_ids, 0)
    if lengths is not None:
        key_ids = jnp.where(jnp.arange(key.shape[1]) < lengths[:, None], key_ids, 0)
    allowed = (query_ids[:, :, None] == key_ids[:, None, :]) & (key_ids[:, None, :] != 0)
    if causal:
        positions = jnp.arange(query.shape[1]) + (0 if query_start is None else query_start[:, None])
        allowed &= positions[..., None] >= jnp.arange(key.shape[1])
    if backend == "xla":
        return _plain_attention(query, key, value, allowed[:, None] if mask is None else allowed[:, None] & (mask != 0))

    # A query with no key would make NaN inside a fused kernel: it is given some here, and zeroed below.
    native: tuple[Array | None, Array | None]
    if key_mask is not None or segments is not None:
        sees_a_key = allowed.any(-1, keepdims=True)
        native = None, allowed | ~sees_a_key
    elif lengths is not None:
        sees_a_key, native = (lengths > 0)[:, None, None], (jnp.maximum(lengths, 1).astype(jnp.int32), None)
    else:
        sees_a_key, native = None, (None, None)
    if backend == "cudnn":
        output = fused_attention.cudnn(query, key, value, causal, *native)
    else:
        output = fused_attention.splash(query, key, value, causal, None if sees_a_key is None else (query_ids, key_ids))
    return jnp.where(sees_a_key[..., None], output, 0) if zero and sees_a_key is not None else output, None


def _plain_attention(query: Array, key: Array, value: Array, allowed: Array) -> tuple[Array, Array]:
    scores = product("bqhd,bkhd->bhqk", query, key, key.dtype) * query.shape[-1] ** -0.5
    weights = masked_softmax(scores, allowed)
    return product("bhqk,bkhd->bqhd", weights, value, value.dtype).astype(value.dtype), weights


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
