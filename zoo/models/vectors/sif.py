"""Smooth inverse frequency (Arora, Liang and Ma 2017).

A sentence's vector is the mean of its words' vectors, each weighted by a / (a + p), where p is the word's frequency.
All such means share a few directions that say little about meaning, and these are removed. Nothing is learned by
gradient.

    v = mean of a / (a + p(w)) * v_w over the words w,  then v - U^T U v,  where U holds the common directions
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ...configs.vectors import SIFConfig
from ...kernels.matmul import matmul


class SIF(nn.Module):
    config: SIFConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.inputs = self.param("inputs", nn.initializers.zeros, (self.vocab_size, self.config.dim))
        self.frequencies = self.param("frequencies", nn.initializers.zeros, (self.vocab_size,))
        # One row stays zero, since a checkpoint cannot hold an empty array.
        self.common = self.param("common", nn.initializers.zeros, (self.config.components or 1, self.config.dim))

    def __call__(self, means: Float[Array, "batch dim"]) -> Float[Array, "batch dim"]:
        """From weighted means of `inputs` to sentence vectors."""
        return means - matmul(matmul(means, self.common.T), self.common)

    @nn.nowrap
    def weights(self, frequencies: Float[Array, " vocab"]) -> Float[Array, " vocab"]:
        a = self.config.smoothing
        return a / (a + frequencies * (self.config.weighting == "sif"))

    @nn.nowrap
    def common_directions(self, moment: Float[Array, "dim dim"]) -> Float[Array, "components dim"]:
        """The leading singular vectors of the means, from the sum of their outer products."""
        directions = jnp.linalg.eigh(moment)[1].T[::-1]
        return directions[: self.config.components] if self.config.components else jnp.zeros_like(directions[:1])
