"""GPT-2: Language Models are Unsupervised Multitask Learners (Radford et al. 2019).

A Transformer decoder with no encoder: each token sees those before it and predicts the next. Layers normalize their
inputs, positions are learned, and one table embeds the tokens and is the output layer.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..configs.gpt2 import GPT2Config
from ..kernels.attention import KeyValueCache
from ..kernels.devices import activation_type
from ..kernels.matmul import matmul
from ..layers.basic import Dropout, LayerNorm
from ..layers.embeddings import Tokens, new_table
from ..layers.positions import positions_with_gaps
from ..layers.transformer import Padding, Segments, States, layer_stack, record_states


class GPT2(nn.Module):
    """`segments` is 1 at tokens and 0 at padding, or numbers the examples in a row. Padding on the right needs none."""

    config: GPT2Config
    vocab_size: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config, faint = self.config, nn.initializers.normal(0.2 * self.config.dim**-0.5)
        self.output_embedding = new_table(self, "embedding", self.vocab_size, config.dim)
        self.positions = self.param("position_embedding", faint, (config.context, config.dim))
        self.layers = layer_stack(config, pre_norm=True, causal=True, dtype=self.dtype)
        self.norm = LayerNorm(config.epsilon)
        self.drop = Dropout(config.dropout)

    def __call__(
        self, tokens: Tokens, segments: Segments | None = None, train: bool = False
    ) -> Float[Array, "batch length vocab"]:
        """The logits of the token that follows each position."""
        return self.logits(self.features(tokens, segments, train))

    def features(self, tokens: Tokens, segments: Segments | None = None, train: bool = False) -> States:
        if segments is None:
            positions = jnp.arange(tokens.shape[1])
        else:
            positions = positions_with_gaps(segments := jnp.asarray(segments, jnp.int32))
        return self._read(tokens, segments, positions, [None] * len(self.layers), train)[0]

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        """A model with 8-bit weights has the table a second time, as `output_kernel`."""
        return matmul(features, self.get_variable("params", "output_kernel", self.output_embedding.T), self.dtype)

    def start(self, prompts: tuple[Tokens, Int[Array, " batch"]], steps: int) -> tuple[None, list[KeyValueCache]]:
        """Read each row's tokens, up to its length."""
        (tokens, lengths), config = prompts, self.config
        (batch, width), sizes = tokens.shape, (config.heads, config.dim // config.heads, activation_type(self.dtype))
        empty = [KeyValueCache.empty(batch, width + steps, *sizes) for _ in self.layers]
        _, caches = self._read(tokens, None, self._clip(jnp.arange(width)), empty)
        return None, [cache.truncate(jnp.asarray(lengths)) for cache in caches]

    def advance(
        self, context: None, carry: list[KeyValueCache], tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], list[KeyValueCache]]:
        states, caches = self._read(tokens[:, None], None, self._clip(carry[0].filled.sum(1, keepdims=True)), carry)
        return self.logits(states[:, 0]), caches

    def _read(
        self, tokens: Tokens, padding: Padding, positions: Array, caches: list[Any], train: bool = False
    ) -> tuple[States, list[Any]]:
        # `take` gives NaN past a table's end, where indexing would quietly repeat its last row.
        states = jnp.take(self.output_embedding, tokens, axis=0) + jnp.take(self.positions, positions, axis=0)
        states, longer = self.drop(states, train), []
        for layer, cache in zip(self.layers, caches, strict=True):
            record_states(self, states)
            states, cache = layer(states, padding, cache=cache, train=train)
            longer.append(cache)
        states = self.norm(states).astype(jnp.float32)
        record_states(self, states)
        return states, longer

    def _clip(self, positions: Array) -> Array:
        """Padding, and rows that have finished, may lie past the last position."""
        return jnp.minimum(positions, self.config.context - 1)
