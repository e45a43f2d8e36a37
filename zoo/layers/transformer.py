"""The Transformer's layer: attention and a feed-forward network, each on a normalized residual branch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..kernels.activations import activate
from ..kernels.attention import KeyValueCache, attention
from ..kernels.devices import activation_type, as_activations
from .basic import Dense, Dropout, LayerNorm

States = Float[Array, "batch length dim"]
Segments = Int[Array, "batch length"]
Lengths = Int[Array, " batch"]
Padding = Segments | Lengths | None
"""Which tokens see each other: those of one segment; those before each row's length; or all. A GPU prefers the last."""


class Memory(NamedTuple):
    """A sequence, projected so that it can be attended to."""

    key: Float[Array, "batch length heads depth"]
    value: Float[Array, "batch length heads depth"]
    padding: Padding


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

    def remember(self, states: States, padding: Padding) -> Memory:
        return Memory(self._split_heads(self.key(states)), self._split_heads(self.value(states)), padding)

    def __call__(self, states: States, padding: Padding, memory: Memory, start: Array | None = None) -> States:
        dtype = activation_type(self.dtype)
        operands = [x.astype(dtype) for x in (self._split_heads(self.query(states)), memory.key, memory.value)]
        options: dict[str, Any] = {"causal": self.causal, "query_start": start, "zero_masked_rows": False}
        if memory.padding is not None and memory.padding.ndim == 1:
            options["key_lengths"] = memory.padding
        elif memory.padding is not None:
            options["segments"] = jnp.ones(states.shape[:2], jnp.int32) if padding is None else padding, memory.padding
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
        self.self_norm, self.source_norm, self.feed_forward_norm = (LayerNorm(self.epsilon) for _ in range(3))
        self.drop = Dropout(self.dropout)

    def __call__(
        self,
        states: States,
        padding: Padding,
        source: Memory | None = None,
        cache: KeyValueCache | None = None,
        train: bool = False,
    ) -> tuple[States, KeyValueCache | None]:
        """With a cache, `states` are the positions that follow it, and it comes back longer."""

        def residual(states: States, norm: LayerNorm, branch: Callable[[States], States]) -> States:
            if self.pre_norm:
                return states + self.drop(branch(norm(states)), train)
            return norm(states + self.drop(branch(states), train))

        def attend_to_self(states: States) -> States:
            nonlocal cache
            memory, start = self.self_attention.remember(states, padding), None
            if cache is not None:
                start, cache = cache.length, cache.append(memory.key, memory.value)
                memory = Memory(cache.key, cache.value, cache.filled.astype(jnp.int32))
            return self.self_attention(states, padding, memory, start)

        states = residual(as_activations(states, self.dtype), self.self_norm, attend_to_self)
        if source is not None:
            states = residual(states, self.source_norm, lambda x: self.source_attention(x, padding, source))
        activation = partial(activate, self.activation)
        return residual(states, self.feed_forward_norm, lambda x: self.contract(activation(self.expand(x)))), cache


def layer_stack(config: Any, pre_norm: bool, causal: bool, dtype: DTypeLike) -> list[TransformerLayer]:
    """The layers of BERT or GPT-2."""
    sizes, functions = (config.dim, config.heads, config.inner), (config.activation, config.epsilon)
    return [TransformerLayer(*sizes, config.dropout, pre_norm, causal, dtype, *functions) for _ in range(config.layers)]


def record_states(module: nn.Module, states: States) -> None:
    """For whoever applies the module with `mutable="intermediates"`."""
    if not module.is_initializing():
        module.sow("intermediates", "states", states.astype(jnp.float32))
