"""The Transformer's layer: attention and a feed-forward network, each on a normalized residual branch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..kernels.attention import KeyValueCache, attention
from .basic import Dense, Dropout

States = Float[Array, "batch length dim"]
Segments = Int[Array, "batch length"]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": lambda x: x / 2 * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu-tanh": nn.gelu,
}


class Memory(NamedTuple):
    """A sequence, projected so that it can be attended to."""

    key: Float[Array, "batch length heads depth"]
    value: Float[Array, "batch length heads depth"]
    segments: Segments


class MultiHeadAttention(nn.Module):
    """Apply it with `mutable="intermediates"` to get the weights."""

    dim: int
    heads: int
    causal: bool = False
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.query = Dense(self.dim, self.dtype)
        # A bias on the keys shifts all of a query's scores alike, and the softmax ignores that.
        self.key = Dense(self.dim, self.dtype, use_bias=False)
        self.value = Dense(self.dim, self.dtype)
        self.output = Dense(self.dim, self.dtype)

    def remember(self, states: States, segments: Segments) -> Memory:
        return Memory(self._split_heads(self.key(states)), self._split_heads(self.value(states)), segments)

    def __call__(self, states: States, segments: Segments, memory: Memory, start: Array | None = None) -> States:
        # A CPU gains nothing from narrow operands in products this small.
        dtype = jnp.float32 if jax.default_backend() == "cpu" else self.dtype
        operands = [x.astype(dtype) for x in (self._split_heads(self.query(states)), memory.key, memory.value)]
        options = {"causal": self.causal, "segments": (segments, memory.segments), "query_start": start}
        if self.is_mutable_collection("intermediates") and not self.is_initializing():
            self.sow("intermediates", "weights", attention(*operands, **options, return_weights=True)[1])
        return self.output(attention(*operands, **options).reshape(states.shape))

    def _split_heads(self, states: States) -> Float[Array, "batch length heads depth"]:
        return states.reshape(*states.shape[:-1], self.heads, -1)


class TransformerLayer(nn.Module):
    """An encoder layer, or with `causal` a decoder layer, which also attends to a `source` if it is given one."""

    dim: int
    heads: int
    hidden: int
    dropout: float
    pre_norm: bool
    causal: bool = False
    dtype: DTypeLike = jnp.float32
    activation: str = "relu"
    epsilon: float = 1e-6

    def setup(self) -> None:
        self.self_attention = MultiHeadAttention(self.dim, self.heads, self.causal, self.dtype)
        self.source_attention = MultiHeadAttention(self.dim, self.heads, dtype=self.dtype)
        self.expand, self.contract = Dense(self.hidden, self.dtype), Dense(self.dim, self.dtype)
        self.self_norm, self.source_norm, self.feed_forward_norm = (nn.LayerNorm(self.epsilon) for _ in range(3))
        self.drop = Dropout(self.dropout)

    def __call__(
        self,
        states: States,
        segments: Segments,
        source: Memory | None = None,
        cache: KeyValueCache | None = None,
        train: bool = False,
    ) -> tuple[States, KeyValueCache | None]:
        """With a cache, `states` are the positions that follow it, and it comes back longer."""

        def residual(states: States, norm: nn.LayerNorm, branch: Callable[[States], States]) -> States:
            if self.pre_norm:
                return states + self.drop(branch(norm(states)), train)
            return norm(states + self.drop(branch(states), train))

        def attend_to_self(states: States) -> States:
            nonlocal cache
            memory, start = self.self_attention.remember(states, segments), None
            if cache is not None:
                start, cache = cache.length, cache.append(memory.key, memory.value)
                memory = Memory(cache.key, cache.value, jnp.ones(cache.key.shape[:2], jnp.int32))
            return self.self_attention(states, segments, memory, start)

        states = residual(states, self.self_norm, attend_to_self)
        if source is not None:
            states = residual(states, self.source_norm, lambda x: self.source_attention(x, segments, source))
        activation = ACTIVATIONS[self.activation]
        return residual(states, self.feed_forward_norm, lambda x: self.contract(activation(self.expand(x)))), cache


def layer_stack(config: Any, pre_norm: bool, causal: bool, dtype: DTypeLike) -> list[TransformerLayer]:
    """The layers of BERT or GPT-2."""
    sizes, functions = (config.dim, config.heads, config.inner), (config.activation, config.epsilon)
    return [TransformerLayer(*sizes, config.dropout, pre_norm, causal, dtype, *functions) for _ in range(config.layers)]


def record_states(module: nn.Module, states: States) -> None:
    """For whoever applies the module with `mutable="intermediates"`."""
    if not module.is_initializing():
        module.sow("intermediates", "states", states)
