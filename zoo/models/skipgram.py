"""Skip-gram (Mikolov et al. 2013).

Each word has two vectors, one as a centre and one as a context. Training raises their dot product for words that occur
near each other, so words that keep the same company end up with similar centre vectors: those are the word vectors.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..configs import SkipGramConfig
from ..kernels.matmul import matmul
from ..kernels.negative_sampling import negative_sampling_loss


class SkipGram(nn.Module):
    config: SkipGramConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        def small_uniform(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
            return (nn.initializers.uniform(2)(key, shape, jnp.float32) - 1) / self.config.dim

        self.inputs = self.param("inputs", small_uniform, (self.vocab_size, self.config.dim))
        self.outputs = self.param("outputs", nn.initializers.zeros, (self.vocab_size, self.config.dim))

    def __call__(self, centres: Int[Array, "*batch"]) -> Float[Array, "*batch vocab"]:
        """The score of every word as a context of each centre."""
        return matmul(self.inputs[centres], self.outputs.T, self.dtype)

    def loss(
        self, centres: Int[Array, " pairs"], contexts: Int[Array, " pairs"], negatives: Int[Array, "pairs negatives"]
    ) -> Float[Array, ""]:
        return negative_sampling_loss(self.inputs[centres], self.outputs[contexts], self.outputs[negatives])
