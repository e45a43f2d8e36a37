"""Convolutional Neural Networks for Sentence Classification (Kim 2014).

A text is a matrix with a row for each token. Each filter slides down it, looking at a few rows at a time, and keeps
only its strongest response: it says whether a kind of phrase occurs, and not where. A softmax weighs those findings.

Token 0 is padding. A row may hold several examples, told apart by `segments` (1, 2, ..., and 0 at padding).
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..configs import TextCNNConfig
from ..kernels.pooling import segment_max
from ..layers.basic import Dense, Dropout
from ..layers.convolution import Convolutions, OneHotConvolutions, Responses
from ..layers.embeddings import Tokens, look_up


class TextCNN(nn.Module):
    config: TextCNNConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    classes: int = 2
    """One class is a number to predict."""

    def setup(self) -> None:
        # Rows start faint, since a rare word keeps most of the noise that it starts with.
        config, faint = self.config, nn.initializers.normal(0.1 * self.config.dim**-0.5)
        if config.embedding == "one-hot":
            self.one_hot = OneHotConvolutions(config.heights, config.filters, self.vocab_size)
        else:
            self.table = self.param("embedding", faint, (self.vocab_size, config.dim))
            self.convolutions = Convolutions(config.heights, config.filters, self.dtype)
        if config.embedding == "two-channel":
            self.static_table = self.param("static_embedding", faint, (self.vocab_size, config.dim))
        self.drop, self.drop_inputs = Dropout(config.dropout), Dropout(config.input_dropout)
        self.classifier = Dense(self.classes, gain=0.1)

    def __call__(self, tokens: Tokens, train: bool = False) -> Float[Array, "batch classes"]:
        """The logits for one text a row."""
        return self.class_logits(tokens, (tokens != 0).astype(jnp.int32), train)[:, 0]

    def class_logits(self, tokens: Tokens, segments: Tokens, train: bool = False) -> Float[Array, "batch text classes"]:
        """Entry `i` of a row is for its segment `i + 1`."""
        found = segment_max(self.responses(tokens, segments, train), segments)  # Its floor of 0 is the ReLU.
        return self.classifier(self.drop(found, train))

    def responses(self, tokens: Tokens, segments: Tokens, train: bool = False) -> Responses:
        """Of every filter, to the window that starts at each position."""
        if self.config.embedding == "one-hot":
            return self.one_hot(tokens, segments)
        words = look_up(self.table, tokens)
        if self.config.embedding == "two-channel":
            words = jnp.concatenate([words, look_up(jax.lax.stop_gradient(self.static_table), tokens)], -1)
        return self.convolutions(self.drop_inputs(words, train), segments)
