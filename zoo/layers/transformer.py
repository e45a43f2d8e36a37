"""The one layer of every Transformer here: attention and a feed-forward network, each on a residual branch.

Attention(Q, K, V) = softmax(Q K^T / sqrt(depth)) V
FeedForward(x) = activation(x W1 + b1) W2 + b2
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Self

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..configs.transformer import StackConfig
from ..kernels.activations import activate
from ..kernels.attention import KeyValueCache, Masking, attention
from ..kernels.devices import activation_type, as_activations
from ..kernels.dropout import dropout
from .attention_fn import AttentionFn, Heads, attention_weights, call_attention
from .basic import Dense, Dropout, LayerNorm, RMSNorm, batch_key, is_recording
from .positions import rotate

States = Float[Array, "batch length dim"]
Segments = Int[Array, "batch length"]
Lengths = Int[Array, " batch"]
Padding = Segments | Lengths | None
"""Which tokens see each other: those of one segment; those before each row's length; or all. The last is fastest."""
Positions = Int[Array, "*batch length"]
Bias = Float[Array, "*batch heads queries keys"]
DropoutKeys = dict[str, PRNGKeyArray]


@dataclass(frozen=True, kw_only=True)
class LayerConfig:
    """The sizes and the parts of a layer. The defaults give the layer of Vaswani et al. 2017, with its norms first."""

    dim: int
    heads: int
    hidden: int
    """The inner width of the feed-forward network."""
    causal: bool = False
    pre_norm: bool = True
    """Normalize each branch's input. If False, normalize each residual sum."""
    norm: Literal["layer", "layer-no-bias", "rms"] = "layer"
    normed_input: bool = False
    """The layer's input has just been normalized, so self-attention needs no norm before it."""
    epsilon: float = 1e-6
    activation: Literal["relu", "gelu", "gelu-tanh", "silu"] = "relu"
    gated: bool = False
    """Use `activation(gate(x)) * expand(x)` in the feed-forward network (Shazeer 2020)."""
    biases: tuple[str, ...] = "query", "value", "output", "expand", "gate", "contract"
    """The dense layers that have a bias. One on "key" changes nothing, unless keys are rotated or normalized."""
    key_value_heads: int | None = None
    """Fewer than `heads` gives grouped-query attention (Ainslie et al. 2023), and a smaller cache."""
    head_dim: int | None = None
    """By default `dim // heads`."""
    scale: float | None = None
    """The factor on attention scores. By default `1 / sqrt(head_dim)`."""
    query_key_norm: bool = False
    """Normalize each head's queries and keys, before any rotation."""
    rotary: tuple[float, ...] = ()
    """The `rotary_frequencies` for self-attention. The layer then needs `positions`."""
    layer_scale: bool = False
    """Multiply the outputs of self-attention and the feed-forward network by learned vectors (Touvron et al. 2021)."""
    attention_fn: AttentionFn = attention
    dropout: float = 0.0
    """On each branch's output."""
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    """Inside the feed-forward network."""
    dtype: DTypeLike = jnp.float32

    @classmethod
    def of(
        cls, config: StackConfig, attention_fn: AttentionFn, dtype: DTypeLike, *, causal: bool, pre_norm: bool
    ) -> Self:
        return cls(
            dim=config.dim,
            heads=config.heads,
            hidden=config.inner,
            causal=causal,
            pre_norm=pre_norm,
            epsilon=config.epsilon,
            activation=config.activation,
            attention_fn=attention_fn,
            dropout=config.dropout,
            attention_dropout=config.attention_dropout,
            dtype=dtype,
        )

    @property
    def key_shape(self) -> tuple[int, int]:
        """The heads and the depth of a key or a value."""
        return self.key_value_heads or self.heads, self.head_dim or self.dim // self.heads

    def new_dense(self, name: str, features: int) -> Dense:
        # Whatever the scale, the scores of a new layer have unit variance.
        gain = self.key_shape[1] ** -0.5 / self.scale if name == "query" and self.scale else 1.0
        return Dense(features, self.dtype, use_bias=name in self.biases, gain=gain)

    def new_norm(self) -> LayerNorm | RMSNorm:
        return RMSNorm(self.epsilon) if self.norm == "rms" else LayerNorm(self.epsilon, self.norm == "layer")

    def empty_cache(self, batch: int, capacity: int) -> KeyValueCache:
        return KeyValueCache.empty(batch, capacity, *self.key_shape, activation_type(self.dtype))


class Memory(NamedTuple):
    """The keys and values of a sequence."""

    key: Heads
    value: Heads
    padding: Padding


class MultiHeadAttention(nn.Module):
    """Apply it with `mutable="intermediates"` to get the weights."""

    config: LayerConfig
    causal: bool = False
    rotary: tuple[float, ...] = ()

    def setup(self) -> None:
        config, (key_heads, depth) = self.config, self.config.key_shape
        self.query = config.new_dense("query", config.heads * depth)
        self.key, self.value = (config.new_dense(name, key_heads * depth) for name in ("key", "value"))
        self.output = config.new_dense("output", config.dim)
        self.query_norm, self.key_norm = config.new_norm(), config.new_norm()

    def keys_and_values(self, states: States, padding: Padding, positions: Positions | None = None) -> Memory:
        key = self._for_scores(self.key(states), self.key_norm, positions)
        return Memory(key, self._split_heads(self.value(states)), padding)

    def __call__(
        self,
        states: States,
        padding: Padding,
        memory: Memory,
        start: Lengths | None = None,
        positions: Positions | None = None,
        bias: Bias | None = None,
        dropout_key: PRNGKeyArray | None = None,
    ) -> States:
        config, query = self.config, self._for_scores(self.query(states), self.query_norm, positions)
        query, key, value = (x.astype(activation_type(config.dtype)) for x in (query, memory.key, memory.value))
        masking = Masking(query_start=start)
        if memory.padding is not None and memory.padding.ndim == 1:
            masking = masking._replace(key_lengths=memory.padding)
        elif memory.padding is not None:
            own = jnp.ones(states.shape[:2], jnp.int32) if padding is None else padding
            masking = masking._replace(segments=(own, memory.padding))
        scoring = masking, self.causal, config.scale, bias
        if is_recording(self):
            self.sow("intermediates", "weights", attention_weights(config.attention_fn, query, key, *scoring))
        output = call_attention(config.attention_fn, query, key, value, *scoring, config.attention_dropout, dropout_key)
        return self.output(output.reshape(*states.shape[:-1], -1))

    def _split_heads(self, states: States) -> Heads:
        return states.reshape(*states.shape[:-1], -1, self.config.key_shape[1])

    def _for_scores(self, projected: States, norm: LayerNorm | RMSNorm, positions: Positions | None) -> Heads:
        heads = self._split_heads(projected)
        heads = norm(heads) if self.config.query_key_norm else heads
        if not self.rotary:
            return heads
        if positions is None:
            raise ValueError("a layer with rotary embeddings needs positions")
        return rotate(heads, positions, self.rotary)


class TransformerLayer(nn.Module):
    """An encoder layer, or if `causal` a decoder layer. It also attends to a `source` if it is given one."""

    config: LayerConfig

    def setup(self) -> None:
        config = self.config
        self.self_attention = MultiHeadAttention(config, config.causal, config.rotary)
        self.source_attention = MultiHeadAttention(config)
        self.expand, self.gate = config.new_dense("expand", config.hidden), config.new_dense("gate", config.hidden)
        self.contract = config.new_dense("contract", config.dim)
        self.self_norm, self.source_norm, self.feed_forward_norm = (config.new_norm() for _ in range(3))
        self.drop = Dropout(config.dropout)
        scaled = ("self", "feed_forward") if config.layer_scale else ()
        self.scales = {name: self.param(f"{name}_scale", nn.initializers.ones, (config.dim,)) for name in scaled}

    def __call__(
        self,
        states: States,
        padding: Padding,
        source: Memory | None = None,
        cache: KeyValueCache | None = None,
        positions: Positions | None = None,
        bias: Bias | None = None,
        dropout_keys: DropoutKeys | None = None,
    ) -> tuple[States, KeyValueCache | None]:
        """With a cache, `states` are the positions that follow it, and the returned cache includes them.

        `bias` is added to the scores of self-attention. Training passes the result of `dropout_keys`.
        """
        config, keys = self.config, dropout_keys or {}

        def drop(states: States, name: str, rate: float = config.dropout) -> States:
            return dropout(states, rate, keys[name]) if name in keys else states

        def residual(
            states: States, name: str, norm: Callable[[States], States], branch: Callable[[States], States]
        ) -> States:
            change = branch(norm(states) if config.pre_norm else states)
            change = change * self.scales[name].astype(change.dtype) if name in self.scales else change
            return states + drop(change, name) if config.pre_norm else norm(states + drop(change, name))

        def attend_to_self(states: States) -> States:
            nonlocal cache
            memory, start = self.self_attention.keys_and_values(states, padding, positions), None
            if cache is not None:
                start, cache = cache.length, cache.append(memory.key, memory.value)
                memory = Memory(cache.key, cache.value, cache.filled.astype(jnp.int32))
            return self.self_attention(states, padding, memory, start, positions, bias, keys.get("self_weights"))

        def feed_forward(states: States) -> States:
            hidden = activate(config.activation, (self.gate if config.gated else self.expand)(states))
            hidden = hidden * self.expand(states) if config.gated else hidden
            return self.contract(drop(hidden, "activation", config.activation_dropout))

        self_norm = (lambda states: states) if config.normed_input else self.self_norm
        states = residual(as_activations(states, config.dtype), "self", self_norm, attend_to_self)
        if source is not None:
            attend = partial(
                self.source_attention, padding=padding, memory=source, dropout_key=keys.get("source_weights")
            )
            states = residual(states, "source", self.source_norm, attend)
        return residual(states, "feed_forward", self.feed_forward_norm, feed_forward), cache

    def dropout_keys(self, has_source: bool = False) -> DropoutKeys:
        """A key for each dropout of one call. They are drawn first, so that a scanned layer gets the same masks."""
        config, attentions = self.config, ["self", "source"] if has_source else ["self"]
        keys = {name: batch_key(self.drop) for name in [*attentions, "feed_forward"] if config.dropout}
        keys |= {f"{name}_weights": batch_key(self) for name in attentions if config.attention_dropout}
        return keys | ({"activation": batch_key(self)} if config.activation_dropout else {})
