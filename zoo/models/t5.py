"""T5: Exploring the Limits of Transfer Learning with a Unified Text-to-Text Transformer (Raffel et al. 2020).

Every task is text in and text out, for one encoder and decoder. Layers normalize their inputs by the root mean square,
and have no biases. No position is added to a token: each head adds a learned number to a score, by the distance.

    Attention(Q, K, V) = softmax(Q K^T + B[bucket(key's position - query's position)]) V
    layer(x) = x + Sublayer(RMSNorm(x))

The first T5 has ReLU, and one table for the input and the output. Version 1.1, Flan-T5 and mT5 have a gated GELU
(Shazeer 2020) and an output table of their own.
"""

import jax.numpy as jnp

from ..configs.t5 import T5Config
from ..layers.basic import Dropout
from ..layers.embeddings import Tokens, new_table
from ..layers.encoder_decoder import PretrainedEncoderDecoder, Side
from ..layers.positions import RelativeBias
from ..layers.transformer import Bias, LayerConfig, Positions, States


class T5(PretrainedEncoderDecoder):
    config: T5Config

    def setup(self) -> None:
        config = self.config
        size = self.vocab_size, config.dim, self.dtype
        self.table = new_table(self, "embedding", *size)
        self.output_embedding = self.table if config.tie_embeddings else new_table(self, "output_embedding", *size)
        self.source_positions = RelativeBias(config.heads, config.buckets, config.max_distance)
        self.target_positions = RelativeBias(config.heads, config.buckets, config.max_distance, bidirectional=False)
        layer = LayerConfig(
            dim=config.dim,
            heads=config.heads,
            head_dim=config.head_dim,
            hidden=config.hidden,
            norm="rms",
            epsilon=config.epsilon,
            activation=config.activation,
            gated=config.gated,
            biases=(),
            scale=1.0,
            attention_fn=self.attention_fn,
            dropout=config.dropout,
            attention_dropout=config.attention_dropout,
            activation_dropout=config.dropout,
            dtype=self.dtype,
        )
        self.add_layers(layer)
        self.drop = Dropout(config.dropout)

    def embed(self, side: Side, tokens: Tokens, positions: Positions, train: bool) -> States:
        return self.drop(jnp.take(self.table, tokens, axis=0).astype(jnp.float32), train)

    def position_bias(self, side: Side, queries: Positions, keys: Positions) -> Bias:
        return (self.source_positions if side == "source" else self.target_positions)(queries, keys)

    def finish(self, side: Side, states: States, train: bool) -> States:
        states = self.drop(super().finish(side, states, train), train)
        # Rows that suit the input are too long for an output layer.
        return states * self.config.dim**-0.5 if side == "target" and self.config.tie_embeddings else states
