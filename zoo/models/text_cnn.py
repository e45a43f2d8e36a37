"""Convolutional Neural Networks for Sentence Classification (Kim 2014).

A text is a matrix with a row for each token. Each filter slides down it, looking at a few rows at a time, and keeps
only its strongest response: it says whether a kind of phrase occurs, and not where. A softmax weighs those responses.

    feature = max over positions i of relu(w . x[i : i + height] + b)

Token 0 is padding. A row may hold several examples, told apart by `segments` (1, 2, ..., and 0 at padding).
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..configs.text_cnn import TextCNNConfig
from ..kernels.convolution import segment_max, window_sums
from ..layers.basic import Dense, Dropout, record
from ..layers.embeddings import Tokens, look_up


class TextCNN(nn.Module):
    config: TextCNNConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    classes: int = 2
    """1 means regression."""

    def setup(self) -> None:
        # Rows start small, since a rare word keeps most of the noise that it starts with.
        config, small = self.config, nn.initializers.normal(0.1 * self.config.dim**-0.5)
        # The filters' rows, side by side. A product with a one-hot vector is a look-up (Johnson and Zhang 2015).
        rows = sum(config.heights) * config.filters
        if config.embedding == "one-hot":
            self.one_hot = self.param("filters", nn.initializers.normal(0.1), (self.vocab_size, rows))
        else:
            self.table = self.param("embedding", small, (self.vocab_size, config.dim))
            self.filters = Dense(rows, self.dtype, use_bias=False, gain=0.5)
        self.bias = self.param("bias", nn.initializers.zeros, (len(config.heights) * config.filters,))
        if config.embedding == "two-channel":
            self.static_table = self.param("static_embedding", small, (self.vocab_size, config.dim))
        self.drop, self.drop_inputs = Dropout(config.dropout), Dropout(config.input_dropout)
        self.classifier = Dense(self.classes, self.dtype, gain=0.1)

    def __call__(self, tokens: Tokens, train: bool = False) -> Float[Array, "batch classes"]:
        """The logits for one text a row."""
        return self.class_logits(tokens, (tokens != 0).astype(jnp.int32), train)[:, 0]

    def class_logits(self, tokens: Tokens, segments: Tokens, train: bool = False) -> Float[Array, "batch text classes"]:
        """Entry `i` of a row is for its segment `i + 1`."""
        responses = record(self, "responses", self.responses(tokens, segments, train))
        pooled = record(self, "pooled", segment_max(responses, segments))  # Its floor of 0 is the ReLU.
        return self.classifier(self.drop(pooled, train))

    def responses(self, tokens: Tokens, segments: Tokens, train: bool = False) -> Float[Array, "batch length filters"]:
        """Each filter's response to the window that starts at each position."""
        return window_sums(self._terms(tokens, train), segments, self.config.heights) + self.bias

    def _terms(self, tokens: Tokens, train: bool) -> Float[Array, "batch length rows"]:
        if self.config.embedding == "one-hot":
            return jnp.take(self.one_hot, tokens, axis=0)
        words = look_up(self.table, tokens)
        if self.config.embedding == "two-channel":
            words = jnp.concatenate([words, look_up(jax.lax.stop_gradient(self.static_table), tokens)], -1)
        return self.filters(self.drop_inputs(words, train))
