"""What the recurrent models of text share, so that each model's file holds only its own equations."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PyTree

from ..configs.recurrent import RecurrentConfig
from ..kernels.matmul import matmul
from .basic import Dense, Dropout, record
from .embeddings import CharacterCNN, Source, Tokens, look_up, new_table
from .recurrent import Stack, States


class Readout(nn.Module):
    """From a decoder's states to the features that the output layer scores. With two pieces it is a maxout layer."""

    dim: int
    dropout: float
    pieces: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, *parts: States, train: bool) -> States:
        joined = Dropout(self.dropout)(jnp.concatenate(parts, -1), train)
        outputs = Dense(self.pieces * self.dim, self.dtype, name="projection")(joined)
        return outputs if self.pieces == 1 else jnp.maximum(*jnp.split(outputs, 2, -1))


class RecurrentText(nn.Module):
    """One table embeds tokens and is the output layer. Token 0 is padding, and a row holds one example."""

    config: RecurrentConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.output_embedding = new_table(self, "embedding", self.vocab_size, self.config.dim, self.dtype)
        self.spelling = CharacterCNN(self.config.dim, self.dtype)
        self.drop = Dropout(self.config.dropout)

    def embed(self, tokens: Source, train: bool) -> States:
        words = self.spelling(tokens) if tokens.ndim == 3 else look_up(self.output_embedding, tokens)
        return record(self, "embeddings", self.drop(words, train))

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        return matmul(features, self.output_embedding.T, self.dtype)

    @nn.nowrap
    def stack(
        self, layers: int | None = None, hidden: int | None = None, residual: bool = True, bidirectional: bool = False
    ) -> Stack:
        """Recurrent layers. Sizes default to the config's, and `residual=False` overrides it."""
        config, residual = self.config, residual and self.config.residual
        sizes = config.layers if layers is None else layers, hidden or config.hidden
        return Stack(*sizes, config.cell, config.dropout, residual, bidirectional, self.dtype)


class RecurrentTranslator(RecurrentText):
    """A subclass defines `encode` and `decode`. Training decodes whole targets, and search one token at a time."""

    def encode(self, source: Source, train: bool) -> tuple[PyTree, PyTree]:
        """The context, which stays fixed, and the decoder's first state."""
        raise NotImplementedError

    def decode(self, context: PyTree, state: PyTree, target: Tokens, train: bool) -> tuple[States, PyTree]:
        """The features at each position of `target`, and the state after the last."""
        raise NotImplementedError

    def __call__(self, source: Source, target: Tokens, train: bool = False) -> Float[Array, "batch length vocab"]:
        """The logits of the token that follows each position of `target`."""
        return self.logits(self.features(source, target, train))

    def features(self, source: Source, target: Tokens, train: bool = False) -> States:
        return self.decode(*self.encode(source, train), target, train)[0]

    def start(self, source: Source, steps: int) -> tuple[PyTree, PyTree]:
        return self.encode(source, train=False)

    def advance(
        self, context: PyTree, carry: PyTree, tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], PyTree]:
        features, carry = self.decode(context, carry, tokens[:, None], train=False)
        return self.logits(features[:, 0]), carry
