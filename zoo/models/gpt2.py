"""GPT-2: Language Models are Unsupervised Multitask Learners (Radford et al. 2019).

A Transformer decoder with no encoder: each token sees those before it and predicts the next. Layers normalize their
inputs, positions are learned, and one table embeds the tokens and is the output layer.

    h = LayerNorm(Layers(E[tokens] + P[positions]))
    p(token t + 1 | tokens up to t) = softmax(E h_t)
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..configs.gpt2 import GPT2Config
from ..kernels.attention import KeyValueCache, attention
from ..layers.attention_fn import AttentionFn
from ..layers.basic import Dropout, LayerNorm, record
from ..layers.embeddings import Tokens, new_table, token_logits
from ..layers.positions import positions_with_gaps
from ..layers.stack import run_cached_layers, run_layers
from ..layers.transformer import LayerConfig, Segments, States, TransformerLayer


class GPT2(nn.Module):
    """`segments` is 1 at tokens and 0 at padding, or numbers the examples in a row. Padding on the right needs none."""

    config: GPT2Config
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    attention_fn: AttentionFn = attention
    """Any function with the signature of `flax.linen.dot_product_attention`. A run folder does not store it."""
    scan_layers: bool | None = None
    """Compile one layer and loop over the stack. By default the depth decides."""

    def setup(self) -> None:
        config, small = self.config, nn.initializers.normal(0.2 * self.config.dim**-0.5)
        self.output_embedding = new_table(self, "embedding", self.vocab_size, config.dim, self.dtype)
        self.positions = self.param("position_embedding", small, (config.context, config.dim))
        layer = LayerConfig.of(config, self.attention_fn, self.dtype, causal=True, pre_norm=True)
        self.layers = [TransformerLayer(layer) for _ in range(config.layers)]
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
        states = record(self, "embeddings", self.drop(self._embed(tokens, positions), train))
        states = run_layers(self.layers, states, segments, train=train, scan=self.scan_layers)
        return self.norm(states).astype(jnp.float32)

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        return token_logits(self, features, self.output_embedding)

    def start(self, prompts: tuple[Tokens, Int[Array, " batch"]], steps: int) -> tuple[None, list[KeyValueCache]]:
        """Fill the caches with each row's tokens, up to its length, and leave room for `steps` more."""
        tokens, lengths = prompts
        batch, width = tokens.shape
        empty = [layer.config.empty_cache(batch, width + steps) for layer in self.layers]
        _, caches = run_cached_layers(self.layers, self._embed(tokens, self._clip(jnp.arange(width))), empty)
        return None, [cache.truncate(jnp.asarray(lengths)) for cache in caches]

    def advance(
        self, context: None, carry: list[KeyValueCache], tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], list[KeyValueCache]]:
        states = self._embed(tokens[:, None], self._clip(carry[0].filled.sum(1, keepdims=True)))
        states, caches = run_cached_layers(self.layers, states, carry)
        return self.logits(self.norm(states).astype(jnp.float32)[:, 0]), caches

    def _embed(self, tokens: Tokens, positions: Array) -> States:
        # `take` gives NaN past a table's end, where indexing would silently repeat its last row.
        return jnp.take(self.output_embedding, tokens, axis=0) + jnp.take(self.positions, positions, axis=0)

    def _clip(self, positions: Array) -> Array:
        """Padding, and rows that have finished, may lie past the last position."""
        return jnp.minimum(positions, self.config.context - 1)
