"""Attention Is All You Need (Vaswani et al. 2017).

An encoder and a decoder with no recurrence: each layer lets every position gather from the others by attention, then
transforms each position alone. Order enters only through position vectors added to the embeddings.

Token 0 is padding. A row may hold several examples, told apart by `segments` (1, 2, ..., and 0 at padding).
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from ..configs.transformer import TransformerConfig
from ..kernels.attention import KeyValueCache
from ..kernels.devices import activation_type
from ..kernels.matmul import matmul
from ..layers.basic import Dropout, LayerNorm
from ..layers.embeddings import CharacterCNN, Source, Tokens, look_up, new_table, not_padding
from ..layers.positions import positions_in_segments, sinusoids
from ..layers.transformer import Memory, Segments, States, TransformerLayer


class Transformer(nn.Module):
    config: TransformerConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config

        def table(name: str, rows: int) -> Array:
            return new_table(self, name, rows, config.dim)

        def stack(layers: int, causal: bool) -> list[TransformerLayer]:
            sizes = config.dim, config.heads, config.hidden
            return [TransformerLayer(*sizes, config.dropout, pre_norm, causal, self.dtype) for _ in range(layers)]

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

        pre_norm = config.norm == "pre"
        self.encoder = stack(config.encoder_layers, causal=False)
        self.decoder = stack(config.decoder_layers, causal=True)
        # Post-norm layers already end in a norm.
        self.encoder_norm = LayerNorm() if pre_norm else lambda states: states
        self.decoder_norm = LayerNorm() if pre_norm else lambda states: states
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
        for layer, memory in zip(self.decoder, self.encode(source, source_segments, train), strict=True):
            states, _ = layer(states, segments, memory, train=train)
        return self.decoder_norm(states).astype(jnp.float32)

    def encode(self, source: Source, segments: Segments | None = None, train: bool = False) -> list[Memory]:
        """The source as each decoder layer attends to it."""
        segments = _or_one_example(segments, source)
        states = self._embed(self.source_embedding, source, positions_in_segments(segments), train)
        for layer in self.encoder:
            states, _ = layer(states, segments, train=train)
        states = self.encoder_norm(states)
        return [layer.source_attention.remember(states, segments) for layer in self.decoder]

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        return matmul(features.astype(jnp.float32), self.output_embedding.T, self.dtype)

    def start(self, source: Source, steps: int) -> tuple[list[Memory], list[KeyValueCache]]:
        """The context and the first carry for decoding up to `steps` tokens."""
        sizes = self.config.heads, self.config.dim // self.config.heads, activation_type(self.dtype)
        return self.encode(source), [KeyValueCache.empty(len(source), steps, *sizes) for _ in self.decoder]

    def advance(
        self, context: list[Memory], carry: list[KeyValueCache], tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], list[KeyValueCache]]:
        """Read one token a row, and give the logits of the next."""
        states = self._embed(self.target_embedding, tokens[:, None], carry[0].length[:, None], train=False)
        caches: list[Any] = []
        for layer, memory, cache in zip(self.decoder, context, carry, strict=True):
            states, longer = layer(states, None, memory, cache)
            caches.append(longer)
        return self.logits(self.decoder_norm(states[:, 0])), caches

    def _embed(self, table: Float[Array, "vocab dim"], tokens: Source, positions: Tokens, train: bool) -> States:
        words = self.spelling(tokens) if tokens.ndim == 3 else look_up(table, tokens)
        return self.drop(words + jnp.take(self.position_embedding, positions, axis=0), train)


def _or_one_example(segments: Segments | None, tokens: Source) -> Segments:
    return not_padding(tokens).astype(jnp.int32) if segments is None else segments
