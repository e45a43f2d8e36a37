"""Calling a Transformer's `attention_fn`, which is our kernel or any function with Flax's signature."""

import inspect
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..kernels.attention import Masking, attention
from ..kernels.matmul import precision_of

AttentionFn = Callable[..., Array]
"""`(query, key, value, mask=...) -> output`, like `flax.linen.dot_product_attention`."""
Heads = Float[Array, "batch length heads depth"]


def call_attention(
    function: AttentionFn,
    query: Heads,
    key: Heads,
    value: Heads,
    masking: Masking,
    causal: bool,
    scale: float | None = None,
    bias: Array | None = None,
    dropout_rate: float = 0.0,
    dropout_rng: PRNGKeyArray | None = None,
) -> Heads:
    """Like Flax, it passes only the keywords that `function` has. There is no dropout without `dropout_rng`."""
    accepted = inspect.signature(function).parameters
    dropout = {"dropout_rate": dropout_rate, "dropout_rng": dropout_rng, "deterministic": dropout_rng is None}
    needed = {} if bias is None else {"bias": bias}
    if "zero_masked_rows" in accepted:  # Our kernel, or a `partial` of it. Compact masks keep its fused back ends.
        options = {"causal": causal, "scale": scale, "zero_masked_rows": False}
        return function(query, key, value, **masking._asdict(), **options, **needed, **dropout)

    allowed = masking.allowed(query, key, causal)
    # Padding sees no key, and a plain softmax would give NaN there. Its outputs are unused, so it may see all keys.
    needed["mask"] = allowed | ~allowed.any(-1, keepdims=True)
    dropout["broadcast_dropout"] = False
    offered = needed | dropout | {"dtype": query.dtype, "precision": precision_of(query.dtype)}
    keywords = {name: offered[name] for name in offered if name in accepted}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        keywords |= needed | ({} if dropout_rng is None else dropout)
    if missing := needed.keys() - keywords.keys():
        raise TypeError(f"this model's attention_fn must take the keyword {min(missing)!r}")
    if scale is not None:  # Flax's signature has no scale: the function divides by sqrt(depth).
        query *= scale * query.shape[-1] ** 0.5
    key, value = (jnp.repeat(x, query.shape[2] // x.shape[2], axis=2) for x in (key, value))
    return function(query, key, value, **keywords).astype(value.dtype)


def attention_weights(
    function: AttentionFn,
    query: Heads,
    key: Heads,
    masking: Masking,
    causal: bool,
    scale: float | None,
    bias: Array | None,
) -> Float[Array, "batch heads queries keys"]:
    """The weights that `function` gives the values, without dropout."""
    if function is attention:
        return attention(query, key, key, bias, **masking._asdict(), causal=causal, scale=scale, return_weights=True)[1]
    # Another function returns only its output. With one-hot values, that output is the weights of `depth` keys.
    _, keys, _, depth = key.shape
    one_hots = (jnp.eye(keys, depth, -first, key.dtype)[:, None] for first in range(0, keys, depth))
    values = (jnp.broadcast_to(one_hot, key.shape) for one_hot in one_hots)
    blocks = [call_attention(function, query, key, value, masking, causal, scale, bias) for value in values]
    weights = jnp.concatenate(blocks, -1)[..., :keys].swapaxes(1, 2).astype(jnp.float32)
    return weights * masking.allowed(query, key, causal).any(-1, keepdims=True)
