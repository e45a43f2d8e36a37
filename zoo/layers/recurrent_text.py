"""What the recurrent models of text share, so that each model's file holds only its own equations."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PyTree

from ..kernels.matmul import matmul
from .basic import Dense, Dropout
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

    config: Any
    vocab_size: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.output_embedding = new_table(self, "embedding", self.vocab_size, self.config.dim, self.dtype)
        self.spelling = CharacterCNN(self.config.dim, self.dtype)
        self.drop = Dropout(self.config.dropout)

    def embed(self, tokens: Source, train: bool) -> States:
        return self.drop(self.spelling(tokens) if tokens.ndim == 3 else look_up(self.output_embedding, tokens), train)

    def logits(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        return matmul(features, self.output_embedding.T, self.dtype)

    @nn.nowrap
    def stack(self, **changes: Any) -> Stack:
        """Recurrent layers as the config describes them."""
        settings = {name: getattr(self.config, name) for name in ("layers", "hidden", "cell", "dropout", "residual")}
        return Stack(**settings | changes, dtype=self.dtype)


class RecurrentTranslator(RecurrentText):
    """A model writes `encode` and `decode`. Training reads whole targets with them, and search one token at a time."""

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
