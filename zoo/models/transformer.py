"""Attention Is All You Need (Vaswani et al. 2017).

An encoder and a decoder with no recurrence: each layer lets every position gather from the others by attention, then
transforms each position alone. Order enters only through position vectors added to the embeddings.

    Attention(Q, K, V) = softmax(Q K^T / sqrt(depth)) V
    layer(x) = LayerNorm(x + Sublayer(x)), or with the norm first, x + Sublayer(LayerNorm(x))

Token 0 is padding. A row may hold several examples, told apart by `segments` (1, 2, ..., and 0 at padding).
"""

from dataclasses import replace

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..configs.transformer import TransformerConfig
from ..kernels.attention import KeyValueCache, attention
from ..layers.attention_fn import AttentionFn
from ..layers.basic import Dropout, LayerNorm, record
from ..layers.embeddings import CharacterCNN, Source, Tokens, look_up, new_table, not_padding, token_logits
from ..layers.positions import positions_in_segments, sinusoids
from ..layers.stack import run_cached_layers, run_layers
from ..layers.transformer import LayerConfig, Memory, Segments, States, TransformerLayer


class Transformer(nn.Module):
    config: TransformerConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    attention_fn: AttentionFn = attention
    """Any function with the signature of `flax.linen.dot_product_attention`. A run folder does not store it."""
    scan_layers: bool | None = None
    """Compile one layer and loop over the stack. By default the depth decides."""

    def setup(self) -> None:
        config = self.config

        def table(name: str, rows: int) -> Array:
            return new_table(self, name, rows, config.dim, self.dtype)

        if config.tie_embeddings:
            self.source_embedding = self.target_embedding = self.output_embedding = table("embedding", self.vocab_size)
        else:
            self.source_embedding = table("source_embedding", self.vocab_size)
            self.target_embedding = table("target_embedding", self.vocab_size)
            self.output_embedding = table("output_embedding", self.vocab_size)
        if config.positions == "learned":
            self.position_embedding = table("position_embedding", config.max_length) * config.dim**0.5
        else:
            self.position_embedding = sinusoids(config.max_length, config.dim)

        layer = LayerConfig(
            dim=config.dim,
            heads=config.heads,
            hidden=config.hidden,
            pre_norm=config.norm == "pre",
            attention_fn=self.attention_fn,
            dropout=config.dropout,
            attention_dropout=config.attention_dropout,
            dtype=self.dtype,
        )
        self.encoder = [TransformerLayer(layer) for _ in range(config.encoder_layers)]
        self.decoder = [TransformerLayer(replace(layer, causal=True)) for _ in range(config.decoder_layers)]
        # Post-norm layers already end in a norm.
        self.encoder_norm = LayerNorm() if layer.pre_norm else lambda states: states
        self.decoder_norm = LayerNorm() if layer.pre_norm else lambda states: states
        self.spelling = CharacterCNN(config.dim, self.dtype)
        self.drop = Dropout(config.dropout)

    def __call__(
        self,
        source: Source,
        target: Tokens,
        source_segments: Segments | None = None,
        target_segments: Segments | None = None,
        train: bool = False,
    ) -> Float[Array, "batch length vocab"]:
        """The logits of the token that follows each position of `target`."""
        return self.logits(self.features(source, target, source_segments, target_segments, train))

    def features(
        self,
        source: Source,
        target: Tokens,
        source_segments: Segments | None = None,
        target_segments: Segments | None = None,
        train: bool = False,
    ) -> States:
        """The decoder's last states, before the output layer."""
        segments = _or_one_example(target_segments, target)
        states = self._embed(self.target_embedding, target, positions_in_segments(segments), train)
        states, sources = record(self, "target_embeddings", states), self.encode(source, source_segments, train)
        states = run_layers(self.decoder, states, segments, sources, train=train, scan=self.scan_layers)
        return self.decoder_norm(states).astype(jnp.float32)

    def encode(self, source: Source, segments: Segments | None = None, train: bool = False) -> list[Memory]:
        """For each decoder layer, the keys and values of the encoded source."""
        segments = _or_one_example(segments, source)
        states = self._embed(self.source_embedding, source, positions_in_segments(segments), train)
        record(self, "source_embeddings", states)
        states = self.encoder_norm(run_layers(self.encoder, states, segments, train=train, scan=self.scan_layers))
        return [layer.source_attention.keys_and_values(states, segments) for layer in self.decoder]

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        return token_logits(self, features.astype(jnp.float32), self.output_embedding)

    def start(self, source: Source, steps: int) -> tuple[list[Memory], list[KeyValueCache]]:
        """The context and the first carry for decoding up to `steps` tokens."""
        return self.encode(source), [layer.config.empty_cache(len(source), steps) for layer in self.decoder]

    def advance(
        self, context: list[Memory], carry: list[KeyValueCache], tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], list[KeyValueCache]]:
        """Read one token a row, and give the logits of the next."""
        states = self._embed(self.target_embedding, tokens[:, None], carry[0].length[:, None], train=False)
        states, caches = run_cached_layers(self.decoder, states, carry, context)
        return self.logits(self.decoder_norm(states[:, 0])), caches

    def _embed(self, table: Float[Array, "vocab dim"], tokens: Source, positions: Tokens, train: bool) -> States:
        words = self.spelling(tokens) if tokens.ndim == 3 else look_up(table, tokens)
        return self.drop(words + jnp.take(self.position_embedding, positions, axis=0), train)


def _or_one_example(segments: Segments | None, tokens: Source) -> Segments:
    return not_padding(tokens).astype(jnp.int32) if segments is None else segments
