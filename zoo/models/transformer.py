"""Attention Is All You Need (Vaswani et al. 2017).

An encoder and a decoder with no recurrence: each layer lets every position gather from the others by attention, then
transforms each position alone. Order enters only through position vectors added to the embeddings.

    Attention(Q, K, V) = softmax(Q K^T / sqrt(depth)) V
    layer(x) = LayerNorm(x + Sublayer(x)), or with the norm first, x + Sublayer(LayerNorm(x))

Token 0 is padding. A row may hold several examples, told apart by `segments` (1, 2, ..., and 0 at padding).
"""

import jax.numpy as jnp
from jaxtyping import Array

from ..configs.transformer import TransformerConfig
from ..layers.basic import Dropout
from ..layers.embeddings import CharacterCNN, Source, look_up, new_table
from ..layers.encoder_decoder import EncoderDecoderTransformer, Side
from ..layers.positions import sinusoids
from ..layers.transformer import LayerConfig, Positions, States


class Transformer(EncoderDecoderTransformer):
    config: TransformerConfig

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
        self.add_layers(layer)
        self.spelling = CharacterCNN(config.dim, self.dtype)
        self.drop = Dropout(config.dropout)

    def embed(self, side: Side, tokens: Source, positions: Positions, train: bool) -> States:
        table = self.source_embedding if side == "source" else self.target_embedding
        words = self.spelling(tokens) if tokens.ndim == 3 else look_up(table, tokens)
        return self.drop(words + jnp.take(self.position_embedding, positions, axis=0), train)
