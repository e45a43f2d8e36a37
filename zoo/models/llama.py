"""Llama: Open and Efficient Foundation Language Models (Touvron et al. 2023). SmolLM2, Qwen2 and Qwen3 are Llamas too.

A Transformer decoder like GPT-2, with other parts. Norms only rescale, positions rotate the queries and keys, several
heads may share their keys and values, and the feed-forward network is gated.

    x <- x + Attention(rotate(Q), rotate(K), V)    where Q, K and V are projections of RMSNorm(x)
    x <- x + (silu(y W_gate) * (y W_1)) W_2        where y = RMSNorm(x)
    p(token t + 1 | tokens up to t) = softmax(O RMSNorm(x_t))
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..configs.llama import LlamaConfig
from ..kernels.attention import KeyValueCache, attention
from ..layers.attention_fn import AttentionFn
from ..layers.basic import RMSNorm, record
from ..layers.embeddings import Tokens, new_table, token_logits
from ..layers.positions import positions_with_gaps, rotary_frequencies
from ..layers.stack import run_cached_layers, run_layers
from ..layers.transformer import LayerConfig, Lengths, Segments, States, TransformerLayer


class Llama(nn.Module):
    """`segments` is 1 at tokens and 0 at padding, or numbers the examples in a row. Padding on the right needs none."""

    config: LlamaConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    attention_fn: AttentionFn = attention
    """Any function with the signature of `flax.linen.dot_product_attention`. A run folder does not store it."""
    scan_layers: bool | None = None
    """Compile one layer and loop over the stack. By default the depth decides."""

    def setup(self) -> None:
        config, table = self.config, (self.vocab_size, self.config.dim, self.dtype)
        self.embedding = new_table(self, "embedding", *table)
        self.output_embedding = self.embedding if config.tie_embeddings else new_table(self, "output_embedding", *table)
        layer = LayerConfig(
            dim=config.dim,
            heads=config.heads,
            hidden=config.inner,
            causal=True,
            norm="rms",
            epsilon=config.epsilon,
            activation=config.activation,
            gated=True,
            biases=config.biases,
            key_value_heads=config.key_value_heads,
            head_dim=config.head_dim,
            query_key_norm=config.variant == "qwen3",
            rotary=_frequencies(config),
            attention_fn=self.attention_fn,
            dropout=config.dropout,
            attention_dropout=config.attention_dropout,
            dtype=self.dtype,
        )
        self.layers = [TransformerLayer(layer) for _ in range(config.layers)]
        self.norm = RMSNorm(config.epsilon)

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
        states = record(self, "embeddings", self._embed(tokens))
        states = run_layers(self.layers, states, segments, positions=positions, train=train, scan=self.scan_layers)
        return self.norm(states).astype(jnp.float32)

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        return token_logits(self, features, self.output_embedding, table_first=True)

    def start(self, prompts: tuple[Tokens, Lengths], steps: int) -> tuple[None, list[KeyValueCache]]:
        """Fill the caches with each row's tokens, up to its length, and leave room for `steps` more."""
        tokens, lengths = prompts
        caches = self.read(tokens, self.empty_caches(len(tokens), tokens.shape[1] + steps))[1]
        return None, [cache.truncate(jnp.asarray(lengths)) for cache in caches]

    def advance(
        self, context: None, carry: list[KeyValueCache], tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], list[KeyValueCache]]:
        states, caches = self.read(tokens[:, None], carry)
        return self.logits(self.norm(states).astype(jnp.float32)[:, 0]), caches

    def empty_caches(self, batch: int, capacity: int) -> list[KeyValueCache]:
        return [layer.config.empty_cache(batch, capacity) for layer in self.layers]

    def read(self, tokens: Tokens, caches: list[KeyValueCache]) -> tuple[States, list[KeyValueCache]]:
        """The last layer's states for tokens that follow what the caches hold, and the caches with them added."""
        positions = caches[0].filled.sum(1, keepdims=True) + jnp.arange(tokens.shape[1])
        return run_cached_layers(self.layers, self._embed(tokens), caches, positions=positions)

    def _embed(self, tokens: Tokens) -> States:
        # `take` gives NaN past a table's end, where indexing would silently repeat its last row.
        return jnp.take(self.embedding, tokens, axis=0).astype(jnp.float32)


def _frequencies(config: LlamaConfig) -> tuple[float, ...]:
    """Slower waves let a model read further than it was first trained to. Llama 3.1 leaves the fast ones alone."""
    plain = np.array(rotary_frequencies(config.depth, config.rope_base))
    turns = config.rope_original_context * plain / (2 * np.pi)
    kept = np.interp(turns, (config.rope_low_frequency, config.rope_high_frequency), (0, 1))
    kept *= config.rope_scaling == "llama3"
    return tuple((plain * (kept + (1 - kept) / config.rope_factor)).tolist())
