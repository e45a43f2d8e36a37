"""BART: Denoising Sequence-to-Sequence Pre-training (Lewis et al. 2020), and Marian (Junczys-Dowmunt et al. 2018).

BART is the first Transformer, pretrained to restore text that was masked and shuffled. It has GELU, learned positions
and a norm on its embeddings. Marian, the translator behind OPUS-MT, has sinusoids and no such norm.

    x = LayerNorm(E[tokens] + P[positions]), or in Marian, sqrt(dim) E[tokens] + sinusoids[positions]
    layer(x) = LayerNorm(x + Sublayer(x))
    p(next token) = softmax(E h + b)
"""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..configs.bart import BartConfig
from ..layers.basic import Dense, Dropout
from ..layers.embeddings import Tokens, new_table
from ..layers.encoder_decoder import PretrainedEncoderDecoder, Side
from ..layers.positions import positions_in_segments, sinusoids
from ..layers.transformer import LayerConfig, Positions, Segments, States


class Bart(PretrainedEncoderDecoder):
    config: BartConfig
    head: Literal["words", "classes"] = "words"
    classes: int = 2

    def setup(self) -> None:
        config = self.config
        self.output_embedding = new_table(self, "embedding", self.vocab_size, config.dim, self.dtype)
        if self.head == "words":
            self.output_bias = self.param("output_bias", nn.initializers.zeros, (self.vocab_size,))
        self.pooler, self.classifier = Dense(config.dim, self.dtype), Dense(self.classes)
        layer = LayerConfig(
            dim=config.dim,
            heads=config.heads,
            hidden=config.hidden,
            pre_norm=False,
            epsilon=1e-5,
            activation=config.activation,
            attention_fn=self.attention_fn,
            dropout=config.dropout,
            attention_dropout=config.attention_dropout,
            dtype=self.dtype,
        )
        self.add_layers(layer)
        self.drop = Dropout(config.dropout)
        size = config.max_length, config.dim
        if config.variant == "marian":
            waves = sinusoids(*size)  # Marian has all the sines, and then all the cosines.
            self.source_positions = self.target_positions = jnp.concatenate([waves[:, 0::2], waves[:, 1::2]], 1)
            self.source_embedding_norm = self.target_embedding_norm = lambda states: states
        else:
            self.source_positions = new_table(self, "source_position_embedding", *size, self.dtype)
            self.target_positions = new_table(self, "target_position_embedding", *size, self.dtype)
            self.source_embedding_norm, self.target_embedding_norm = layer.new_norm(), layer.new_norm()

    def embed(self, side: Side, tokens: Tokens, positions: Positions, train: bool) -> States:
        table = self.source_positions if side == "source" else self.target_positions
        norm = self.source_embedding_norm if side == "source" else self.target_embedding_norm
        words = jnp.take(self.output_embedding, tokens, axis=0).astype(jnp.float32)
        words *= self.config.dim**0.5 if self.config.scale_embeddings else 1
        return self.drop(norm(words + jnp.take(table, positions, axis=0)), train)

    def logits(self, features: Float[Array, "*batch dim"]) -> Array:
        return super().logits(features) if self.head == "words" else self.classifier(jnp.tanh(self.pooler(features)))

    def class_logits(self, tokens: Tokens, segments: Segments, start: Tokens) -> Float[Array, "batch length classes"]:
        """The decoder reads the same text as the encoder. A text's logits are those at its last token."""
        shifted = jnp.where(positions_in_segments(segments) == 0, start, jnp.roll(tokens, 1, axis=1))
        return self(tokens, shifted, segments, segments)
