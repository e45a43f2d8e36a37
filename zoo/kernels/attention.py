"""Multi-head scaled dot-product attention (Vaswani et al. 2017), on the fastest back end that fits."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from . import fused_attention
from .dropout import dropout
from .fused_attention import Backend
from .matmul import product

if TYPE_CHECKING:
    from flax import nnx


class KeyValueCache(NamedTuple):
    """The keys and values of the positions decoded so far.

    All rows write to the same slots, so that a write is one slice. A shorter row has slots that are not `filled`.
    """

    # Stored as the two products read them, or XLA would transpose the whole cache at every token.
    keys: Float[Array, "batch heads depth capacity"]
    values: Float[Array, "batch heads depth capacity"]
    filled: Bool[Array, "batch capacity"]
    length: Int[Array, " batch"]
    """The slots used so far, the same in every row."""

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
        if len(keys) == 1 and jax.default_backend() == "cpu":
            # XLA would fuse a second write into the products, and then copy the whole cache twice at every token.
            keys, values = jax.lax.optimization_barrier((keys, values))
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
    """All beams write to the same slots too. Plain `vmap` would make a slow scatter."""
    whole = (x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in zip(arrays, batched, strict=True))
    return _write(*whole), True


class Masking(NamedTuple):
    """Which keys each query may see, in the compact forms that fused kernels take. `attention` describes each."""

    key_lengths: Array | None = None
    key_mask: Array | None = None
    segments: tuple[Array, Array] | None = None
    query_start: Array | None = None

    def segment_ids(self, query: Array, key: Array) -> tuple[Array, Array]:
        """Of the queries and of the keys. A masked key has 0."""
        query_ids, key_ids = self.segments or (jnp.ones(x.shape[:-2], jnp.int32) for x in (query, key))
        if self.key_mask is not None:
            key_ids = jnp.where(self.key_mask, key_ids, 0)
        if self.key_lengths is not None:
            key_ids = jnp.where(jnp.arange(key.shape[-3]) < self.key_lengths[..., None], key_ids, 0)
        return query_ids, key_ids

    def allowed(self, query: Array, key: Array, causal: bool) -> Bool[Array, "*batch 1 queries keys"]:
        query_ids, key_ids = self.segment_ids(query, key)
        allowed = (query_ids[..., None] == key_ids[..., None, :]) & (key_ids[..., None, :] != 0)
        if causal:
            positions = jnp.arange(query.shape[-3]) + (0 if self.query_start is None else self.query_start[..., None])
            allowed &= positions[..., None] >= jnp.arange(key.shape[-3])
        return allowed[..., None, :, :]


def attention(
    query: Float[Array, "*batch queries heads depth"],
    key: Float[Array, "*batch keys key_heads depth"],
    value: Float[Array, "*batch keys key_heads depth"],
    bias: Float[Array, "*#batch #heads #queries #keys"] | None = None,
    mask: Shaped[Array, "*#batch #heads #queries #keys"] | None = None,
    *,
    causal: bool = False,
    key_lengths: Int[Array, "*batch"] | None = None,
    key_mask: Bool[Array, "*batch keys"] | None = None,
    segments: tuple[Int[Array, "*batch queries"], Int[Array, "*batch keys"]] | None = None,
    query_start: Int[Array, "*batch"] | None = None,
    scale: float | None = None,
    return_weights: bool = False,
    zero_masked_rows: bool = True,
    backend: Backend | None = None,
    dropout_rate: float = 0.0,
    dropout_rng: PRNGKeyArray | None = None,
    deterministic: bool = False,
    broadcast_dropout: bool = False,
    is_causal: bool = False,
    dtype: DTypeLike | None = None,
    precision: jax.lax.PrecisionLike = None,
    module: "nn.Module | nnx.Module | None" = None,
) -> Any:
    """`softmax(scale * query @ key.T + bias) @ value` for each head. A query that may see no key gives zeros.

    It also works as the `attention_fn` of Flax's attention layers, in Linen and in NNX.

    Args:
        key: It may have fewer heads than `query`. Then each serves a group of neighbouring query heads.
        mask: False or 0 where a query may not see a key.
        causal: A query sees only the keys up to its own position.
        key_lengths: The number of keys before the padding, in each row. On a GPU this is faster than a mask.
        key_mask: False at padding.
        segments: For packed rows, the example that each query and each key belongs to, with 0 at padding.
        query_start: The position of each row's first query among the keys: a cache's length before `append`.
        scale: By default `1 / sqrt(depth)`.
        return_weights: Return `(output, weights)`. The weights are (batch, heads, queries, keys), before dropout.
        zero_masked_rows: If False, a query that may see no key gives some finite output. That saves a GPU two passes.
        backend: By default it is chosen from the device, the shapes and the dtype.
        dropout_rate: Dropout on the weights, unless `deterministic`. It needs `dropout_rng`.
        broadcast_dropout: Use one dropout mask for all rows and heads.
        is_causal: NNX's name for `causal`.
        dtype: Cast the query, key and value to this first.
        precision: Ignored. Float32 operands are always multiplied at the highest precision.
        module: A Flax module in which to sow the weights, as `attention_weights`.
    """
    if query.shape[-2] % key.shape[-2]:
        raise ValueError(f"{query.shape[-2]} query heads cannot be divided among {key.shape[-2]} key heads")
    if dtype is not None:
        query, key, value = (x.astype(dtype) for x in (query, key, value))
    causal, scale = causal or is_causal, query.shape[-1] ** -0.5 if scale is None else scale
    masking, kept = Masking(key_lengths, key_mask, segments, query_start), None
    if dropout_rate and not deterministic:
        if dropout_rng is None:
            raise ValueError("attention dropout needs a dropout_rng, or deterministic=True")
        # Drawn outside `jit`, whose cached trace would not see which microbatch this is.
        shape = *query.shape[:-3], query.shape[-2], query.shape[-3], key.shape[-3]
        kept = dropout(jnp.ones(shape[-2:] if broadcast_dropout else shape), dropout_rate, dropout_rng)

    if return_weights or query.ndim != 4 or any(x is not None for x in (bias, mask, query_start, kept, module)):
        if backend not in (None, "xla"):
            raise ValueError(
                f"the {backend} back end needs one batch axis, and has no weights, mask, bias, dropout or query_start"
            )
        backend = "xla"
    backend = backend or fused_attention.choose(query, key, value, causal, key_mask is not None or segments is not None)
    if backend != "xla":
        return _fused(backend, causal, scale, zero_masked_rows, query, key, value, masking)
    output, weights = _plain(causal, scale, query, key, value, masking, mask, bias, kept)
    if isinstance(module, nn.Module):
        module.sow("intermediates", "attention_weights", weights)
    elif module is not None:
        from flax.nnx import Intermediate  # Slow to import, and already loaded if this is reached.

        module.sow(Intermediate, "attention_weights", weights)
    return (output, weights) if return_weights else output


@partial(jax.jit, static_argnums=(0, 1))
def _plain(
    causal: bool,
    scale: float,
    query: Array,
    key: Array,
    value: Array,
    masking: Masking,
    mask: Array | None,
    bias: Array | None,
    kept: Array | None,
) -> tuple[Array, Array]:
    allowed = masking.allowed(query, key, causal)
    # The query heads that share a key head are handled as one head with more queries, so no key is copied.
    (queries, heads), key_heads = query.shape[-3:-1], key.shape[-2]
    scores = product("...qhd,...khd->...hqk", _regroup(query, key_heads), key, key.dtype) * scale
    scores = scores.reshape(*scores.shape[:-3], heads, queries, -1)
    weights = masked_softmax(
        scores if bias is None else scores + bias, allowed if mask is None else allowed & (mask != 0)
    )
    grouped = (weights if kept is None else weights * kept).reshape(*weights.shape[:-3], key_heads, -1, key.shape[-3])
    output = product("...hqk,...khd->...qhd", grouped, value, value.dtype)
    return _regroup(output, heads).astype(value.dtype), weights


def _regroup(array: Float[Array, "*batch length old depth"], heads: int) -> Float[Array, "*batch new heads depth"]:
    if array.shape[-2] == heads:
        return array
    return array.swapaxes(-3, -2).reshape(*array.shape[:-3], heads, -1, array.shape[-1]).swapaxes(-3, -2)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _fused(
    backend: Backend, causal: bool, scale: float, zero: bool, query: Array, key: Array, value: Array, masking: Masking
) -> Array:
    # A query that sees no key would make NaN inside a fused kernel. It is given keys here, and zeroed below.
    sees_a_key = lengths = mask = None
    if masking.key_mask is not None or masking.segments is not None:
        allowed = masking.allowed(query, key, causal)[:, 0]
        sees_a_key = allowed.any(-1, keepdims=True)
        mask = allowed | ~sees_a_key
    elif masking.key_lengths is not None:
        sees_a_key = (masking.key_lengths > 0)[:, None, None]
        lengths = jnp.maximum(masking.key_lengths, 1).astype(jnp.int32)
    if backend == "cudnn":
        output = fused_attention.cudnn(query, key, value, causal, scale, lengths, mask)
    else:
        segments = None if sees_a_key is None else masking.segment_ids(query, key)
        output = fused_attention.splash(query, key, value, causal, scale, segments)
    return jnp.where(sees_a_key[..., None], output, 0) if zero and sees_a_key is not None else output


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
